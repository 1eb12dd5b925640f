//! `warmlane demo`: the real server in front of simulated pods.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::{env, io};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use tracing::level_filters::LevelFilter;
use warmlane_admin::Journal;
use warmlane_plugin::{EndpointId, EndpointSpec};
use warmlane_sim::{EventsConfig, PodConfig, SimPod};

use crate::admin_port::AdminAddress;
use crate::flags::{DemoFlags, ServerFlags};
use crate::logging;
use crate::server::Server;
use crate::signals::Signals;

const USUAL_HTTP_PORT: u16 = 8080;

/// The second model, which has one pod.
const SMALL_MODEL: &str = "sim-small";

pub(crate) async fn run(flags: DemoFlags, mut signals: Signals) -> anyhow::Result<()> {
    let DemoFlags { pods: pod_count, prefill_pods, replicas, via, server: mut flags } = flags;
    ensure!(
        flags.pool.endpoints.is_empty(),
        "the demo has pods of its own; to use --endpoints, leave out `demo`"
    );
    ensure!(
        flags.ports.metrics_endpoint_auth != Some(true),
        "the demo does not use Kubernetes, which --metrics-endpoint-auth needs"
    );
    ensure!(
        prefill_pods < pod_count,
        "--prefill-pods must be below --pods, or no pod would decode"
    );
    ensure!(
        flags.models.route_by_model != Some(false),
        "the demo has two models, and so needs --route-by-model"
    );
    ensure!(replicas == 1 || via.is_none(), "--via takes one replica: leave out --replicas");
    // A profile of the user's may have plugins that log.
    let has_own_profile = flags.config_file.is_some() || flags.config_text.is_some();
    let usual_level = if has_own_profile { LevelFilter::INFO } else { LevelFilter::WARN };
    logging::start(flags.log.level().unwrap_or(usual_level), flags.log.format());

    let model = PodConfig::default().model;
    let (_pods, endpoints) =
        start_pods(pod_count, prefill_pods).await?.into_iter().unzip::<_, _, Vec<_>, _>();
    flags.pool.endpoints = endpoints;

    let resumes = *flags.resume_streams.get_or_insert(true);
    let bind = *flags.ports.bind.get_or_insert(Ipv4Addr::LOCALHOST.into());
    flags.ports.http_port.get_or_insert_with(|| {
        TcpListener::bind((bind, USUAL_HTTP_PORT)).map_or(0, |_| USUAL_HTTP_PORT)
    });
    for port in [
        &mut flags.ports.grpc_port,
        &mut flags.ports.grpc_health_port,
        &mut flags.ports.metrics_port,
    ] {
        port.get_or_insert(0);
    }
    let Some(servers) = signals.unless_stopped(start(&flags, replicas)).await.transpose()? else {
        return Ok(());
    };
    let fronts: Option<Vec<_>> = servers.iter().map(|server| via.or(server.http_address)).collect();
    let fronts = fronts.context("there is no HTTP listener")?;
    let (front, metrics, admin) = (fronts[0], servers[0].metrics_address, servers[0].admin.clone());

    let opening = match (replicas, flags.state.url()) {
        (1, _) => "Warmlane is routing".to_owned(),
        (_, Some(_)) => {
            format!("{replicas} replicas of Warmlane that share state take turns at routing")
        }
        (_, None) => {
            format!("{replicas} replicas of Warmlane that share nothing take turns at routing")
        }
    };
    let verb = if replicas == 1 || flags.state.url().is_some() { "should" } else { "may not" };
    println!(
        "{opening} to {pod_count} simulated pods. Each later turn {verb} find its chat cached.\n"
    );
    let show = async {
        // A profile may well refuse the chat, and its author will want to see why with requests of their own.
        if let Err(error) = warmlane_sim::demo::play_chat(&fronts, &model, &mut io::stdout()).await
        {
            eprintln!("error: the chat stopped: {:#}", anyhow::Error::from(error));
        }
        print_curl_lines(front, &model, resumes && via.is_none() && pod_count - prefill_pods > 1);
        for (number, front) in (1..).zip(&fronts).skip(1) {
            println!("\nReplica {number} is at http://{front}.");
        }
        if let Some((address, journal)) = &admin {
            print_admin_lines(*address, journal);
        }
        println!("\nMetrics are at http://{metrics}/metrics. Ctrl-C stops the demo.");
        std::future::pending().await
    };
    let mut signals = Some(signals);
    let run = |server: Server| {
        let signals = signals.take().map_or_else(Signals::listen, Ok);
        async { server.run(signals?).await }
    };
    tokio::select! {
        result = try_join_all(servers.into_iter().map(run)) => result.map(drop),
        never = show => never,
    }
}

/// Starts `count` pods of the usual model, the first so many to prefill, and one of the small model.
async fn start_pods(count: u16, prefill_pods: u16) -> anyhow::Result<Vec<(SimPod, EndpointSpec)>> {
    let mut pods = Vec::new();
    for number in 1..=count + 1 {
        let mut config =
            PodConfig { kv_events: Some(EventsConfig::default()), ..PodConfig::default() };
        config.name = format!("pod-{number}");
        if number > count {
            SMALL_MODEL.clone_into(&mut config.model);
        }
        let id = EndpointId::new("demo", &config.name);
        let pod = SimPod::start(config).await?;
        let (host, port) =
            (pod.address().ip().to_string(), NonZeroU16::try_from(pod.address().port())?);
        let mut endpoint = EndpointSpec::new(id, &host, port)?;
        endpoint.labels = warmlane_sim::pod_labels(pods.len());
        endpoint.labels.extend(pod.event_labels());
        if prefill_pods > 0 {
            let role = if number <= prefill_pods { "prefill" } else { "decode" };
            endpoint.labels.insert("llm-d.ai/role".to_owned(), role.to_owned());
        }
        pods.push((pod, endpoint));
    }
    Ok(pods)
}

/// The first replica gets the ports that `flags` name, and the others get free ones.
async fn start(flags: &ServerFlags, replicas: u16) -> anyhow::Result<Vec<Server>> {
    let (mut servers, mut flags) = (Vec::new(), flags.clone());
    for _ in 0..replicas {
        servers.push(Server::start(flags.clone()).await?);
        let ports = &mut flags.ports;
        for port in [
            &mut ports.http_port,
            &mut ports.grpc_port,
            &mut ports.grpc_health_port,
            &mut ports.metrics_port,
        ] {
            *port = Some(0);
        }
        ports.admin_addr = Some(AdminAddress::Off);
    }
    Ok(servers)
}

fn print_curl_lines(front: SocketAddr, model: &str, can_resume: bool) {
    let body = format!(
        r#"{{"model":"{model}","stream":true,"messages":[{{"role":"user","content":"Hello"}}]}}"#
    );
    let curl = format!(
        "curl -iN http://{front}/v1/chat/completions -H 'content-type: application/json' -d '{body}'"
    );
    println!("\nTry it (the x-sim-pod header names the pod):\n\n  {curl}");
    if can_resume {
        println!(
            "\nAdd -H 'x-sim-kill: 1' to kill that pod in mid-answer. The same answer comes whole."
        );
    }
    println!("\nAnother pod serves the model {SMALL_MODEL}. http://{front}/v1/models lists both.");
}

fn print_admin_lines(address: SocketAddr, journal: &Journal) {
    if let Some(id) = journal.latest_request_id() {
        let program = env::current_exe().unwrap_or_else(|_| "warmlane".into());
        let (program, id) = (shell_word(&program.to_string_lossy()), shell_word(&id));
        println!("\nAsk why one of those requests went to its pod:\n");
        println!("  {program} explain --admin-addr {address} {id}");
    }
    println!("\nThe status page is at http://{address}/");
}

/// `text` as one word for a shell, without anything that a terminal would obey.
fn shell_word(text: &str) -> String {
    if text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-".contains(it)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace(char::is_control, "?").replace('\'', r"'\''"))
}
