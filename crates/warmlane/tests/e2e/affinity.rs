//! Requests follow what a pod has cached, its own answers included, until that pod is too busy.

mod conversation;

use warmlane_sim::{PodConfig, SimPod};

use self::conversation::{Conversation, Style, Turn};
use crate::support::chat::{self, DONE, FINISH, OpenStream};
use crate::support::client::with_headers;
use crate::support::ext_proc::{self, Stream, subset};
use crate::support::front::{Front, Stack, through_both_fronts};
use crate::support::pods::MockPods;
use crate::support::warmlane::profile_flag;

through_both_fronts!(
    a_second_turn_goes_to_the_pod_that_holds_its_answer,
    without_indexed_answers_it_is_chance,
    only_an_answer_that_reaches_its_finish_reason_is_indexed,
    a_hot_prefix_spreads_under_load,
);

const POD_NAMES: [&str; 2] = ["a", "b"];

async fn a_second_turn_goes_to_the_pod_that_holds_its_answer(front: Front) {
    let rivals = Rivals::start(front, true).await;
    for style in Style::ALL {
        // Chance would pass one style once in 4^8 runs.
        for round in 0..8 {
            for (first, second) in rivals.play(style, round).await {
                assert_eq!(second.pod, first.pod, "{style:?}, round {round}");
                assert!(second.reuses_the_answer_of(&first), "{style:?}: {first:?}, {second:?}");
            }
        }
    }
}

async fn without_indexed_answers_it_is_chance(front: Front) {
    let rivals = Rivals::start(front, false).await;
    let (mut right, mut wrong) = (0, 0);
    // Chance would give only one kind of pick once in 2^31 runs.
    for round in 0..16 {
        for (first, second) in rivals.play(Style::WholeChat, round).await {
            let is_right = second.pod == first.pod;
            assert_eq!(second.reuses_the_answer_of(&first), is_right, "{first:?}, {second:?}");
            *(if is_right { &mut right } else { &mut wrong }) += 1;
        }
    }
    assert!(right > 0 && wrong > 0, "{right} picks were right and {wrong} wrong");
}

async fn only_an_answer_that_reaches_its_finish_reason_is_indexed(front: Front) {
    let mut pods = MockPods::start(1).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    // Each question is shorter than a block, so only its answer can be found cached. With this
    // header, a request that finds nothing is refused.
    let answer = "All work and no play. ".repeat(50);
    let next_turn = |question| {
        with_headers(chat::request(&[question, &answer, "Go on"]), &[("prefer", "if-available")])
    };

    OpenStream::start(&stack, &mut pods, "Cut", &answer).await.cut().await;
    OpenStream::start(&stack, &mut pods, "Ended", &answer).await.end().await;
    OpenStream::start(&stack, &mut pods, "Left", &answer).await.hang_up().await;
    stack.warmlane.await_in_flight(0).await;
    for question in ["Cut", "Ended", "Left"] {
        assert_eq!(stack.fetch(next_turn(question)).await.status, 412, "{question}");
    }

    let mut stream = OpenStream::start(&stack, &mut pods, "Finished", &answer).await;
    stream.relay(FINISH).await;
    chat::complete(&stack, &mut pods, next_turn("Finished")).await;

    let mut stream = OpenStream::start(&stack, &mut pods, "Left at the end", &answer).await;
    stream.relay(&[FINISH, DONE].concat()).await;
    stream.hang_up().await;
    chat::complete(&stack, &mut pods, next_turn("Left at the end")).await;
}

async fn a_hot_prefix_spreads_under_load(front: Front) {
    let mut pods = MockPods::start(3).await;
    let stack = Stack::start(front, &pods.addresses, &[]).await;
    let rules = "Answer in rhyme. ".repeat(250);
    let request = |number: usize| chat::request(&[&format!("{rules} Question {number}")]);
    let mut held = vec![(stack.send(request(0)).await, pods.next_call().await)];

    // One open request is not load enough to leave the prefix for an idle pod.
    for number in 1..16 {
        assert_eq!(chat::complete(&stack, &mut pods, request(number)).await, held[0].1.pod);
        stack.warmlane.await_in_flight(1).await;
    }

    for number in 16..51 {
        held.push((stack.send(request(number)).await, pods.next_call().await));
    }
    let picks: Vec<usize> = held.iter().map(|(_, call)| call.pod).collect();
    for pod in 0..3 {
        assert!(picks.iter().filter(|&&pick| pick == pod).count() >= 8, "{picks:?}");
    }
}

/// Two pods that answer a prompt differently, under a profile in which any load outweighs any prefix.
struct Rivals {
    stack: Stack,
    pods: Vec<SimPod>,
}

impl Rivals {
    async fn start(front: Front, index_responses: bool) -> Self {
        let mut pods = Vec::new();
        for (seed, name) in (1..).zip(POD_NAMES) {
            let config = PodConfig { name: name.into(), seed, speed_up: 1e6, ..Default::default() };
            pods.push(SimPod::start(config).await.unwrap());
        }
        let profile = profile_flag(
            &format!(
                "[{{type: approx-prefix-cache-producer, \
                    parameters: {{indexResponses: {index_responses}}}}}, \
                  {{type: prefix-cache-scorer}}, {{type: active-request-scorer}}]"
            ),
            "[{pluginRef: prefix-cache-scorer}, {pluginRef: active-request-scorer, weight: 10}]",
        );
        let addresses: Vec<_> = pods.iter().map(SimPod::address).collect();
        Self { stack: Stack::start(front, &addresses, &[&profile]).await, pods }
    }

    /// Gives both pods the same new prompt, then goes on from each answer while both are idle.
    /// Returns the first and the second turn of the two conversations.
    async fn play(&self, style: Style, round: usize) -> [(Turn, Turn); 2] {
        let conversation = Conversation::new(style, round);
        let mut firsts = [self.ask(0, &conversation).await, self.ask(1, &conversation).await];
        assert_ne!(firsts[0].answer, firsts[1].answer);
        // Taking turns between the pods must not pass for knowing which holds what.
        firsts.rotate_left(round % 2);
        let follow = async |first: Turn| {
            self.stack.warmlane.await_in_flight(0).await;
            let second = conversation.after(&first).send(&self.stack).await;
            (first, second)
        };
        let [one, other] = firsts;
        [follow(one).await, follow(other).await]
    }

    /// Steers `conversation` to `pod` by keeping a request open on the other one.
    async fn ask(&self, pod: usize, conversation: &Conversation) -> Turn {
        let warmlane = &self.stack.warmlane;
        warmlane.await_in_flight(0).await;
        let mut load = Stream::open(&ext_proc::connect(warmlane.grpc).await).await;
        load.route("Wait", Some(subset(&[self.pods[1 - pod].address()]))).await;
        let turn = conversation.send(&self.stack).await;
        assert_eq!(turn.pod, POD_NAMES[pod]);
        turn
    }
}
