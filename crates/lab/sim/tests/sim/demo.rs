use warmlane_sim::PodConfig;
use warmlane_sim::demo::play_chat;

use crate::client::{fast, start};

async fn table(config: PodConfig) -> Vec<Vec<String>> {
    let pod = start(config).await;
    let mut out = Vec::new();
    play_chat(&[pod.address()], "sim", &mut out).await.unwrap();
    let table = String::from_utf8(out).unwrap();
    let (header, rows) = table.split_once('\n').unwrap();
    assert_eq!(header, "chat    turn  pod          prompt tokens  cached tokens  first token");
    assert!(rows.lines().all(|row| row.len() == header.len()), "{table}");
    rows.lines().map(|row| row.split_whitespace().map(String::from).collect()).collect()
}

#[tokio::test]
async fn later_turns_find_the_earlier_answers_cached() {
    let rows = table(PodConfig { name: "blue".into(), ..fast() }).await;
    assert_eq!(rows.len(), 9);
    assert_eq!(rows[0][..3], ["travel", "1", "blue"]);
    assert_eq!(rows[8][..3], ["coding", "3", "blue"]);
    assert!(rows[..3].iter().all(|row| row[4] == "0"), "{rows:?}");
    for (earlier, later) in rows.iter().zip(&rows[3..]) {
        let (prompt, cached): (u64, u64) = (earlier[3].parse().unwrap(), later[4].parse().unwrap());
        assert!(cached > prompt + 120, "{earlier:?} then {later:?}");
    }
}

#[tokio::test]
async fn what_is_not_reported_is_not_shown() {
    let rows = table(PodConfig { report_cached_tokens: false, ..fast() }).await;
    assert!(rows.iter().all(|row| row[4] == "-"), "{rows:?}");
}

#[tokio::test]
async fn a_refusal_is_passed_on() {
    let pod = start(fast()).await;
    let error = play_chat(&[pod.address()], "nope", &mut Vec::new()).await.unwrap_err().to_string();
    assert!(error.starts_with("the server answered 404") && error.contains("`nope`"), "{error}");
}
