//! `warmlane explain`: asks a running Warmlane why it picked a pod.

mod client;
mod path;
mod table;
mod text;

use std::fs;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, ORIGIN, TRANSFER_ENCODING};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderName, HeaderValue, Request};

use crate::DEFAULT_ADDRESS;
use crate::routes::{DECISION, DRY_RUN};

/// These describe the call to the admin port, so copies from a real request would break it.
const OWN_HEADERS: [HeaderName; 4] = [CONTENT_LENGTH, HOST, ORIGIN, TRANSFER_ENCODING];

/// The arguments of `warmlane explain`.
#[derive(Debug, clap::Args)]
pub struct Explain {
    /// The x-request-id of a recent request
    #[arg(required_unless_present = "body", conflicts_with_all = ["body", "path", "headers"])]
    request_id: Option<String>,
    /// Shows where this request body would go, and sends it to no pod; - reads standard input
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// The path that the body would be sent to [default: guessed from `messages`, `system`, `prompt`
    /// or `input`; a bare `input` counts as embeddings]
    #[arg(long, value_parser = parse_path)]
    path: Option<PathAndQuery>,
    /// A header that the body would be sent with. It may be repeated. host, origin, content-length and
    /// transfer-encoding are left out
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The admin port of the running Warmlane
    #[arg(long, value_name = "IP:PORT", default_value_t = DEFAULT_ADDRESS)]
    admin_addr: SocketAddr,
    /// Lists every candidate, rather than the top ten
    #[arg(long)]
    all: bool,
    /// Prints the admin port's JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    /// Prints the explanation.
    pub fn run(self) -> Result<()> {
        let request = match &self.body {
            Some(file) => self.dry_run(read(file)?)?,
            None => self.look_up()?,
        };
        let json = client::ask(self.admin_addr, request)?;
        let explanation =
            serde_json::from_str(&json).with_context(|| client::stranger(self.admin_addr))?;
        let output = if self.json { json + "\n" } else { text::render(&explanation, self.all) };
        match io::stdout().write_all(output.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn look_up(&self) -> Result<Request<Body>> {
        let id = self.request_id.as_deref().unwrap_or_default();
        let id: String = form_urlencoded::byte_serialize(id.as_bytes()).collect();
        let url = format!("http://{}{DECISION}?id={id}", self.admin_addr);
        Ok(Request::get(url).body(Body::empty())?)
    }

    fn dry_run(&self, body: Vec<u8>) -> Result<Request<Body>> {
        let path = self.path.as_ref().map(PathAndQuery::as_str).or_else(|| path::guess(&body));
        let path = path.context(
            "the body is not JSON with messages, a prompt or an input; say what it is with --path",
        )?;
        let url = format!("http://{}{DRY_RUN}{path}", self.admin_addr);
        let mut request = Request::post(url).body(body.into())?;
        let headers = request.headers_mut();
        headers
            .extend(self.headers.iter().filter(|(name, _)| !OWN_HEADERS.contains(name)).cloned());
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        Ok(request)
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    if file != Path::new("-") {
        return fs::read(file).with_context(|| format!("cannot read {}", file.display()));
    }
    let mut body = Vec::new();
    io::stdin().read_to_end(&mut body).context("cannot read standard input")?;
    Ok(body)
}

fn parse_path(text: &str) -> Result<PathAndQuery> {
    ensure!(text.starts_with('/') && text != "/", "a path looks like /v1/chat/completions");
    Ok(text.parse()?)
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("a header looks like 'name: value'")?;
    Ok((name.trim().parse()?, HeaderValue::from_bytes(value.trim().as_bytes())?))
}
