# The pods that `simulate` and `tune` model when given no --fleet: Llama 3.1 8B, each on one H100.
# Every key is here at its default. A file of your own needs only the keys that differ.

# How many pods there are. --pods overrides it.
pods: 8
# How many of them, from the first on, refuse every request's connection. The router retries as its HTTP port does.
unreachablePods: 0
# How many times slower than `engine` each pod is. The list repeats: [1, 2] slows every second pod.
slowdowns: [1]
# Each pod's labels, beside its `zone`. The list repeats: [{track: stable}, {track: canary}] gives half of each.
labels: []
# The model that each pod serves. The list repeats: [large, large, large, small] gives a quarter to `small`.
models: [sim]
# Whether responses report usage at all.
reportsUsage: true
# Whether usage has `cached_tokens`, as with vLLM's --enable-prompt-tokens-details.
reportsCachedTokens: true
# The bytes of text in a token, from 1 to 16.
bytesPerToken: 4
# The share of requests that go straight to a random pod. They fill its cache, and are not reported.
bypassShare: 0
# How long a pod takes to tell a prompt's token ids: this much, and so much more for each token.
tokenizeMs: 3
tokenizeTokenMs: 0.002
# Has a model of Kubernetes's autoscaler choose how many pods there are, up to `pods`. `{}` gives these settings:
#   {signal: podsNeeded, target: 1, firstPods: 1, startSeconds: 90, scaleDownSeconds: 300}
# `signal` may also be `queue` or `kvUsage`, and `target` is its value for each pod.
autoscaling: null

engine:
  # The KV cache. vLLM shows both in `vllm:cache_config_info`, as block_size and num_gpu_blocks.
  blockTokens: 16
  kvBlocks: 29205
  # The most tokens that one step computes. A longer prompt is prefilled in chunks.
  maxBatchTokens: 8192
  # The most sequences that run at once.
  maxSequences: 256
  # How long a request takes to reach the queue. It delays no other request.
  requestMs: 10.3
  # A step lasts this long, plus the cost of each token in it.
  stepMs: 6.47
  # Prefilling n tokens costs n * prefillTokenMs + n * n * prefillAttentionMs, less the same for
  # the part that was cached.
  prefillTokenMs: 0.018937792000000002
  prefillAttentionMs: 4.21e-7
  # Decoding a token after n others costs decodeTokenMs + n * decodeAttentionMs.
  decodeTokenMs: 0.22387001313432836
  decodeAttentionMs: 3.912597014925373e-5
