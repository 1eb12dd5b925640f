//! The commands that are sent to Valkey or Redis.

use std::path::{Path, PathBuf};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::streams::StreamReadReply;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo,
    IntoConnectionInfo, Pipeline, RedisError, RedisResult, TlsCertificates, Value,
};
use warmlane_plugin::Error;

use crate::stream::{EntryId, Stream};
use crate::{Password, Settings, SettingsError};

/// A store that takes longer to answer counts as down.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The TTL of every key, renewed by each write, so that a deleted pool leaves nothing behind.
const KEY_LIFETIME_SECONDS: u64 = 3600;

/// The most entries that one read takes from a stream.
pub(crate) const MAX_READ_COUNT: usize = 64;

const FIELD: &str = "m";

pub(crate) struct Store {
    info: ConnectionInfo,
    password: Option<Password>,
    authorities: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
pub(crate) struct Connection(MultiplexedConnection);

/// Writes that go out together, with the next read.
#[derive(Default)]
pub(crate) struct Writes {
    commands: Pipeline,
    pub(crate) bytes: usize,
}

/// The result of a round trip. A store that is full refuses writes, but can still be read.
pub(crate) struct Reply<const N: usize> {
    /// For each of the writes, in their order, why it was refused if it was.
    pub(crate) refusals: Vec<Option<RedisError>>,
    /// For each of the streams.
    pub(crate) entries: [Vec<Vec<u8>>; N],
}

impl Store {
    pub(crate) async fn new(settings: Settings) -> Result<Self, SettingsError> {
        let Settings { url, password, authorities, identity, .. } = settings;
        let info = url.into_connection_info().map_err(|_| SettingsError::Url)?;
        // Skip `CLIENT SETINFO`: a user with minimal ACL rights would get a denial in the store's
        // log.
        let nameless = info.redis_settings().clone().set_skip_set_lib_name();
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let info = info.set_redis_settings(nameless).set_tcp_settings(tcp);
        let store = Self { info, password, authorities, identity };
        store.client().await?;
        Ok(store)
    }

    /// The store's address, without any password.
    pub(crate) fn address(&self) -> &ConnectionAddr {
        self.info.addr()
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Error> {
        let timeouts = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let client = self.client().await?;
        Ok(Connection(client.get_multiplexed_async_connection_with_config(&timeouts).await?))
    }

    /// Reads the files again for each client, since passwords and certificates are rotated.
    async fn client(&self) -> Result<Client, SettingsError> {
        let mut info = self.info.clone();
        if let Some(password) = &self.password {
            let settings = info.redis_settings().clone().set_password(password.read().await?);
            info = info.set_redis_settings(settings);
        }
        let mut client = Client::open(info.clone()).map_err(|_| SettingsError::Url)?;
        let mut tls = TlsCertificates { client_tls: None, root_cert: None };
        if let Some(path) = &self.authorities {
            let pem = read(path).await?;
            let is_usable = has_certificate(&pem);
            tls.root_cert = Some(pem);
            let built = Client::build_with_tls(info.clone(), tls.clone());
            client = built.ok().filter(|_| is_usable).ok_or(SettingsError::Authorities)?;
        }
        if let Some((certificate, key)) = &self.identity {
            let (client_cert, client_key) = (read(certificate).await?, read(key).await?);
            let is_usable = has_certificate(&client_cert);
            tls.client_tls = Some(ClientTlsConfig { client_cert, client_key });
            let built = Client::build_with_tls(info, tls);
            client = built.ok().filter(|_| is_usable).ok_or(SettingsError::Identity)?;
        }
        Ok(client)
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, SettingsError> {
    tokio::fs::read(path).await.map_err(|error| SettingsError::Pem(path.to_owned(), error))
}

/// The Redis client accepts any text as an empty list of certificates, so this checks for one.
fn has_certificate(pem: &[u8]) -> bool {
    String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE")
}

impl Connection {
    /// The store's clock, in the milliseconds that its streams' ids start with.
    pub(crate) async fn time(&mut self) -> Result<u64, Error> {
        let (seconds, microseconds): (u64, u64) =
            redis::cmd("TIME").query_async(&mut self.0).await?;
        Ok(seconds.saturating_mul(1000).saturating_add(microseconds / 1000))
    }

    pub(crate) async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(redis::cmd("GET").arg(key).query_async(&mut self.0).await?)
    }

    /// Sends `writes`, and reads up to `count` entries of each of `streams`, all in one round trip.
    pub(crate) async fn sync<const N: usize>(
        &mut self,
        Writes { mut commands, .. }: Writes,
        streams: [&mut Stream; N],
        count: usize,
    ) -> Result<Reply<N>, Error> {
        commands.ignore_errors().cmd("XREAD").arg("COUNT").arg(count).arg("STREAMS");
        commands.arg(&streams.each_ref().map(|stream| stream.key.as_str())[..]);
        commands.arg(&streams.each_ref().map(|stream| stream.cursor.to_string())[..]);
        let mut results: Vec<RedisResult<Value>> = commands.query_async(&mut self.0).await?;
        let reply: Option<StreamReadReply> =
            redis::from_redis_value(results.pop().ok_or("the store did not answer a read")??)?;

        let mut entries = [const { Vec::new() }; N];
        for read in reply.unwrap_or_default().keys {
            let Some(position) = streams.iter().position(|it| it.key == read.key) else { continue };
            for mut entry in read.ids {
                let bytes = match entry.map.remove(FIELD) {
                    Some(Value::BulkString(bytes)) => bytes,
                    _ => Vec::new(),
                };
                streams[position].note_read(entry.id.parse::<EntryId>()?, bytes.len());
                entries[position].push(bytes);
            }
        }
        Ok(Reply { refusals: results.into_iter().map(Result::err).collect(), entries })
    }
}

impl Writes {
    /// Appends `entry` to `stream`, and trims the stream to its budget.
    pub(crate) fn append(&mut self, stream: &Stream, entry: &[u8]) {
        let oldest = stream.oldest_to_keep().to_string();
        self.commands
            .cmd("XADD")
            .arg(&stream.key)
            .arg(&["MINID", "~", &oldest, "*", FIELD][..])
            .arg(entry);
        self.bytes += entry.len();
    }

    /// Trims `stream` to its budget. A store that is full still allows this.
    pub(crate) fn trim(&mut self, stream: &Stream) {
        let oldest = stream.oldest_to_keep().to_string();
        self.commands.cmd("XTRIM").arg(&stream.key).arg("MINID").arg(oldest);
    }

    pub(crate) fn delete(&mut self, key: &str) {
        self.commands.cmd("EXPIRE").arg(key).arg(0);
    }

    pub(crate) fn keep_alive(&mut self, stream: &Stream) {
        self.commands.cmd("EXPIRE").arg(&stream.key).arg(KEY_LIFETIME_SECONDS);
    }

    pub(crate) fn set(&mut self, key: &str, value: &[u8]) {
        self.commands.cmd("SET").arg(key).arg(value).arg("EX").arg(KEY_LIFETIME_SECONDS);
        self.bytes += value.len();
    }
}
