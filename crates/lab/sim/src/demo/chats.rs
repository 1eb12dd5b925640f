//! What the demo's users say.

pub(super) const TURNS: usize = 3;

/// On a busy machine any pod can seem faster, and the router may move a short chat there. A first
/// message this long keeps the chat where it is cached.
const OPENING_BYTES: usize = 12_000;

pub(super) struct Chat {
    pub(super) name: &'static str,
    questions: [&'static str; TURNS],
    /// One line, by its number, of the document that is pasted after the first question.
    document_line: fn(usize) -> String,
}

/// They share no prefix.
pub(super) const CHATS: [Chat; 3] = [
    Chat {
        name: "travel",
        questions: [
            "I have nine days in October to cross the Alps by train, from Munich to Milan, with \
             no more than three hours on a train in any one day. Given this timetable, which \
             towns should I stay in?",
            "What should I change if it rains for the first three days?",
            "And what should I pack?",
        ],
        document_line: |n| format!("Train {n} leaves at {}:{:02}.", 6 + n % 15, n * 7 % 60),
    },
    Chat {
        name: "baking",
        questions: [
            "My sourdough comes out dense, with a pale crust and a gummy line along the bottom. \
             These are my notes on each loaf. What is going wrong?",
            "How can I tell that the first rise is done?",
            "Would any of this change with rye flour?",
        ],
        document_line: |n| format!("Loaf {n} had {} g of water.", 330 + n * 7 % 50),
    },
    Chat {
        name: "coding",
        questions: [
            "Our service reads jobs from a queue and writes each result to a database. Most jobs \
             are quick, but a few take two seconds, as this log shows. How would you find the \
             cause?",
            "The slow jobs line up with new database connections. What next?",
            "How do I keep it from coming back?",
        ],
        document_line: |n| format!("Job {n} took {} ms.", if n % 97 == 0 { 2000 } else { 40 }),
    },
];

impl Chat {
    /// What the user sends in `turn`, counted from 0.
    pub(super) fn message(&self, turn: usize) -> String {
        let mut message = self.questions[turn].to_owned();
        if turn == 0 {
            for line in (1..).map(self.document_line) {
                if message.len() >= OPENING_BYTES {
                    break;
                }
                message.extend(["\n", &line]);
            }
        }
        message
    }
}
