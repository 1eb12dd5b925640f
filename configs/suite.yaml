# The test that `warmlane compare` puts profiles to.
#
# Each fleet plays each workload at these shares of its highest speed: the highest at which
# upstream-default keeps its mean TTFT within ten times what it is at a trickle, with the first seed.
# `warmlane compare --calibrate` finds those speeds again.
loads: [0.5, 0.9]
trickle: 0.02
# The part of each public trace that is played, which keeps the whole test to a few minutes.
mooncakeRequests: 3000
codingTurns: 12
# Conversations wait for their answers, so they overload a fleet only by outgrowing its cache. These
# two get a quarter and a half of the usual one, which a few hundred conversations can outgrow.
kvBlocks: {chat: 7300, agents: 14600}
fleets:
  - name: standard
    seeds: [1, 2, 3]
    highestSpeeds:
      {mooncake: 4.36, coding: 4.36, chat: 17.45, agents: 2.23, shared-prefixes: 49.35, hot-prefix: 16.35, no-reuse: 51.54}
  - name: slow
    seeds: [1]
    fleet: {slowdowns: [3]}
    highestSpeeds:
      {mooncake: 1.45, coding: 1.38, chat: 5.54, agents: 0.72, shared-prefixes: 16.71, hot-prefix: 5.30, no-reuse: 17.07}
  - name: mixed
    seeds: [1]
    fleet: {slowdowns: [1, 2]}
    highestSpeeds:
      {mooncake: 3.67, coding: 4.09, chat: 62.63, agents: 1.65, shared-prefixes: 36.44, hot-prefix: 16.35, no-reuse: 38.89}
  - name: no-usage
    seeds: [1]
    fleet: {reportsUsage: false}
    highestSpeeds:
      {mooncake: 4.36, coding: 4.36, chat: 17.45, agents: 2.23, shared-prefixes: 49.35, hot-prefix: 16.35, no-reuse: 51.54}
  # Other proportions: those of SMG's mock worker, whose prefill is six
  # times as slow and whose costs do not grow with context.
  - name: other-engine
    seeds: [1]
    fleet:
      bytesPerToken: 3
      engine:
        {maxBatchTokens: 2048, stepMs: 6, prefillTokenMs: 0.125, prefillAttentionMs: 0, decodeTokenMs: 0.35, decodeAttentionMs: 0}
    highestSpeeds:
      {mooncake: 2.28, coding: 4.09, chat: 133.67, agents: 1.58, shared-prefixes: 16.00, hot-prefix: 16.35, no-reuse: 15.32}
  # No constant of the default scorer was chosen on this one: a larger model, with few sequences at a time,
  # and a tenth of the traffic bypassing the router.
  - name: large-model
    seeds: [1]
    fleet:
      bypassShare: 0.1
      engine:
        {kvBlocks: 40000, maxSequences: 64, maxBatchTokens: 4096, stepMs: 16, prefillTokenMs: 0.055, prefillAttentionMs: 6e-7, decodeTokenMs: 0.15, decodeAttentionMs: 2.5e-5}
    highestSpeeds:
      {mooncake: 2.95, coding: 4.27, chat: 14.99, agents: 1.16, shared-prefixes: 24.68, hot-prefix: 5.91, no-reuse: 24.68}
# For `compare --scaling`: how many conversations start in a second at the peak, which needs about ten pods.
scaling:
  seed: 1
  fleet: {pods: 40, slowdowns: [5], autoscaling: {firstPods: 3}}
  peaks: {chat: 1.2, agents: 0.6, hot-prefix: 7, no-reuse: 8}
