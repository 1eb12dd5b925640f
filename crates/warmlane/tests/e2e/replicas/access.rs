//! Passwords, TLS, and flags that cannot work.

use std::fs;

use super::{CONNECTED, await_metric};
use crate::support::pods::MockPods;
use crate::support::store::{SECRET, Store, VALKEY};
use crate::support::warmlane::{Warmlane, command};

#[tokio::test]
async fn a_store_is_reached_over_tls_with_a_password_that_may_change_and_is_never_logged() {
    if VALKEY.is_missing() {
        return;
    }
    let (folder, pods) = (tempfile::tempdir().unwrap(), MockPods::start(1).await);
    let file = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let [identity, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let (certificate, key) = (
        file("tls.crt", &identity.cert.pem()),
        file("tls.key", &identity.signing_key.serialize_pem()),
    );
    let tls = [
        "--port",
        "0",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ];
    // These are all the rights that a replica needs.
    let user =
        "--user picker on >right-password ~warmlane:* +time +get +set +expire +xadd +xread +xtrim";
    let flags =
        [&tls[..], &["--requirepass", "not ours"], &user.split(' ').collect::<Vec<_>>()].concat();
    let store = Store::start_with("--tls-port", &flags).await;
    let replica = async |authorities: &str, flags: &[&str], password: &str| {
        let url = format!("--state-url=rediss://picker@127.0.0.1:{}", store.port);
        let secret = file("secret", &format!("{SECRET}\n"));
        let own = [
            &url,
            "--state-ca-file",
            authorities,
            "--state-secret-file",
            &secret,
            "--state-warm-up-timeout=0s",
        ];
        let mut command = store.replica_command(&pods.addresses, &[&own, flags].concat());
        command.env_remove("WARMLANE_STATE_SECRET").env("WARMLANE_STATE_PASSWORD", password);
        Warmlane::launch(command).await
    };

    let distrusting = replica(&file("other.crt", &other.cert.pem()), &[], "right-password").await;
    assert!(distrusting.process.line_with("cannot share state").await.contains("certificate"));

    let from_variable = replica(&certificate, &[], "right-password").await;
    let from_file =
        replica(&certificate, &["--state-password-file", &file("password", "wrong-password")], "")
            .await;
    from_file.process.line_with("cannot share state").await;
    file("password", "right-password\n");
    await_metric(&from_file, CONNECTED, 1).await;
    await_metric(&from_variable, "warmlane_state_peers", 1).await;
    drop(store);
    // A new cause is told at once, though another has just been.
    from_file.process.line_with("Connection refused").await;
    assert!(
        from_file
            .process
            .lines()
            .iter()
            .all(|line| !line.contains("t-password") && !line.contains("g-password"))
    );
}

#[tokio::test]
async fn a_store_that_asks_for_a_client_certificate_gets_one_that_may_change() {
    if VALKEY.is_missing() {
        return;
    }
    let (folder, pods) = (tempfile::tempdir().unwrap(), MockPods::start(1).await);
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let issue = |name: &str, host: &str| {
        let mut parameters = rcgen::CertificateParams::new([host.to_owned()]).unwrap();
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        let key = rcgen::KeyPair::generate().unwrap();
        let files = [path(&format!("{name}.crt")), path(&format!("{name}.key"))];
        fs::write(&files[0], parameters.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(&files[1], key.serialize_pem()).unwrap();
        files
    };
    let (server, known, own) =
        (issue("store", "127.0.0.1"), issue("known", "picker"), issue("own", "picker"));
    let tls = [
        ["--port", "0"],
        ["--tls-cert-file", &server[0]],
        ["--tls-key-file", &server[1]],
        ["--tls-ca-cert-file", &known[0]],
    ];
    let store = Store::start_with("--tls-port", tls.as_flattened()).await;
    let url = format!("--state-url=rediss://127.0.0.1:{}", store.port);
    let flags = [
        [url.as_str(), "--state-warm-up-timeout=0s"],
        ["--state-ca-file", &server[0]],
        ["--state-cert-file", &own[0]],
        ["--state-key-file", &own[1]],
    ];
    let replica = store.replica(&pods.addresses, flags.as_flattened()).await;
    replica.process.line_with("cannot share state").await;
    assert_eq!(replica.metrics().await.sum(CONNECTED), 0);

    for (from, to) in known.iter().zip(&own) {
        fs::copy(from, to).unwrap();
    }
    await_metric(&replica, CONNECTED, 1).await;
}

#[test]
fn flags_that_cannot_work_stop_the_start_and_show_no_password() {
    let url = "--state-url=redis://:hunter2@127.0.0.1:1";
    for (flags, secret, cause) in [
        (&[url][..], "", "--state-url needs a secret that the replicas share"),
        (&[url], "short", "the secret has 5 bytes and needs at least 16"),
        (
            &["--state-url=http://:hunter2@127.0.0.1"],
            SECRET,
            "the URL must be like redis://HOST:6379",
        ),
        (&[url, "--state-max-size=1MiB"], SECRET, "must be at least 16MiB"),
        (&[url, "--state-password-file=absent"], SECRET, "cannot read the password from absent"),
        (&[url, "--state-ca-file=Cargo.toml"], SECRET, "need a rediss:// URL, and must be in PEM"),
        (&[url, "--state-cert-file=Cargo.toml"], SECRET, "--state-key-file"),
        (
            &[url, "--state-cert-file=absent", "--state-key-file=absent"],
            SECRET,
            "cannot read absent",
        ),
        (
            &[
                "--state-url=rediss://127.0.0.1:1",
                "--state-cert-file=Cargo.toml",
                "--state-key-file=Cargo.toml",
            ],
            SECRET,
            "a client certificate and its key need a rediss:// URL, and must be in PEM",
        ),
        (&["--state-max-size=1GiB"], SECRET, "--state-url"),
    ] {
        let mut command = command(flags);
        let output = command
            .arg("--endpoints=127.0.0.1:1")
            .env("WARMLANE_STATE_SECRET", secret)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
    }
}
