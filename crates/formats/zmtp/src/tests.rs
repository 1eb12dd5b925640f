#![expect(clippy::disallowed_methods, reason = "these tests use real sockets")]

use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use zeromq::{Socket, SocketRecv, SocketSend, ZmqMessage};

use super::*;

/// A subscriber, and the raw end of its publisher.
async fn pair() -> (Connection<DuplexStream>, BufReader<DuplexStream>) {
    let (near, far) = tokio::io::duplex(1024);
    let (near, far) = tokio::join!(
        Connection::open(near, SocketType::Sub),
        Connection::open(far, SocketType::Pub)
    );
    (near.unwrap(), far.unwrap().0)
}

#[tokio::test]
async fn it_subscribes_to_another_implementation() {
    let mut publisher = zeromq::PubSocket::new();
    let address = publisher.bind("tcp://127.0.0.1:0").await.unwrap().to_string();
    let stream = TcpStream::connect(address.trim_start_matches("tcp://")).await.unwrap();
    let mut subscriber = Connection::open(stream, SocketType::Sub).await.unwrap();
    subscriber.subscribe(b"kv@").await.unwrap();

    let frames = |topic: &'static str| vec![topic.into(), Bytes::new(), vec![7; 70_000].into()];
    // A publisher drops what it has before the subscription reaches it.
    let publish = async {
        loop {
            for topic in ["other", "kv@pod"] {
                publisher.send(ZmqMessage::try_from(frames(topic)).unwrap()).await.unwrap();
            }
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        message = subscriber.receive() => assert_eq!(message.unwrap(), frames("kv@pod")),
        () = publish => {}
    }
}

#[tokio::test]
async fn it_answers_another_implementation() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut dealer, address) = (zeromq::DealerSocket::new(), listener.local_addr().unwrap());
    let ask = async {
        dealer.connect(&format!("tcp://{address}")).await.unwrap();
        dealer.send("question".into()).await.unwrap();
        dealer.recv().await.unwrap().into_vec()
    };
    let answer = async {
        let stream = listener.accept().await.unwrap().0;
        let mut router = Connection::open(stream, SocketType::Router).await.unwrap();
        assert_eq!(router.receive().await.unwrap(), ["question"]);
        router.send(&["", "answer"]).await.unwrap();
        router
    };
    assert_eq!(tokio::join!(ask, answer).0, ["", "answer"]);
}

#[tokio::test]
async fn a_ping_is_answered_between_messages() {
    let (mut subscriber, mut publisher) = pair().await;
    publisher.write_all(b"\x04\x09\x04PING\0\0hi\0\x01x").await.unwrap();
    assert_eq!(subscriber.receive().await.unwrap(), ["x"]);
    let mut pong = [0; 9];
    publisher.read_exact(&mut pong).await.unwrap();
    assert_eq!(&pong, b"\x04\x07\x04PONGhi");
}

#[tokio::test]
async fn a_message_past_a_limit_is_refused_by_its_header() {
    let huge = [&b"\x01\x01x\x02"[..], &MAX_MESSAGE_BYTES.to_be_bytes()].concat();
    for (wire, cause) in [
        (huge, "a message is larger than the limit of 16777216 bytes"),
        (b"\x01\0".repeat(16), "a message has more than the limit of 16 frames"),
    ] {
        let (mut subscriber, mut publisher) = pair().await;
        publisher.write_all(&wire).await.unwrap();
        assert_eq!(subscriber.receive().await.unwrap_err().to_string(), cause);
    }
}

#[tokio::test]
async fn a_peer_of_another_protocol_is_named() {
    let (near, mut far) = tokio::io::duplex(1024);
    far.write_all(b"HTTP/1.1 400 Bad Request\r\n").await.unwrap();
    let error = Connection::open(near, SocketType::Sub).await.unwrap_err();
    assert_eq!(error.to_string(), "the peer does not speak version 3 of ZeroMQ's protocol");
}
