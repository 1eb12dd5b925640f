//! Two network namespaces with a link between them, and none to anywhere else. They need no root.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::{env, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::process::Process;
use super::tool::{self, Tool};

pub(crate) const NEAR_ADDRESS: &str = "192.0.2.1";
const FAR_ADDRESS: &str = "192.0.2.2";

const IP: Tool = Tool { program: "ip", variable: "WARMLANE_IP" };

/// Set for a test that runs in a namespace of its own.
const ISOLATED: &str = "WARMLANE_TEST_IS_ISOLATED";

/// Whether the calling test is in a namespace of its own, and is to go on. If not, this has run it
/// again in one and seen it pass, or has skipped it.
pub(crate) fn isolate() -> bool {
    if env::var_os(ISOLATED).is_some() {
        return true;
    }
    if IP.is_missing() {
        return false;
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net"]);
        command
    };
    if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        tool::skip("it needs network namespaces, and `unshare --map-root-user --net true` fails");
        return false;
    }
    let mut test = unshare();
    test.arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    let report = String::from_utf8(test.env(ISOLATED, "1").output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}

/// A socket or a process stays on the side where the test's thread was when it made it.
pub(crate) struct Network {
    near: File,
    far: File,
}

impl Network {
    /// Adds a far side to the namespace of a test that [`isolate`] has let go on.
    pub(crate) async fn new() -> Self {
        assert!(env::var_os(ISOLATED).is_some(), "this would change the machine's own network");
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo made; exec sleep 600"]);
        let maker = Process::spawn(command);
        maker.line_with("made").await;
        let open = |process: &str| File::open(format!("/proc/{process}/ns/net")).unwrap();
        let network = Self { near: open("thread-self"), far: open(&maker.id().to_string()) };

        ip(&format!("link add wire type veth peer name wire netns {}", maker.id()));
        for (side, address) in [(&network.far, FAR_ADDRESS), (&network.near, NEAR_ADDRESS)] {
            enter(side);
            ip(&format!("address add {address}/30 dev wire"));
            ip("link set wire up");
            ip("link set lo up");
        }
        network
    }

    pub(crate) fn go_near(&self) {
        enter(&self.near);
    }

    pub(crate) fn go_far(&self) {
        enter(&self.far);
    }

    /// Has the far side ignore all that it is sent, and send nothing. The thread ends up near.
    pub(crate) fn drop_packets(&self) {
        self.go_far();
        ip("address flush dev wire");
        self.go_near();
    }
}

fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
}

fn ip(arguments: &str) {
    let output = IP.command().args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}
