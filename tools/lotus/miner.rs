//! Calls to the miner and its storage. They carry its admin token, which no message of ours may show.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use multiaddr::{Multiaddr, Protocol};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::http::Uri;

/// For a whole call. A vanilla proof may come from a busy disk.
const PATIENCE: Duration = Duration::from_secs(120);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const ANSWER_BYTES: u64 = 16 << 20;
/// How long the miner's word on a token is trusted, and for how many.
const TRUSTED: (Duration, usize) = (Duration::from_secs(600), 64);

/// The miner does not accept our own token, so that trying again is of no use.
#[derive(Debug, thiserror::Error)]
#[error("the miner refuses the token in MINER_API_INFO; get one with `lotus-miner auth api-info --perm admin`")]
pub struct TokenRefused;

/// A call that has had no answer, and may get one later.
#[derive(Debug, thiserror::Error)]
#[error("{url} does not answer: {cause}")]
pub struct Silence {
    url: String,
    cause: String,
}

pub struct Miner {
    pub url: Uri,
    token: String,
    agent: Agent,
    admins: Mutex<HashMap<[u8; 32], Instant>>,
}

impl Miner {
    /// `info` is a token, a colon, and a multiaddr or a URL. `None` if it is not.
    pub fn new(info: &str) -> Option<Self> {
        let info = info.trim();
        let (token, address) = info.strip_prefix("MINER_API_INFO=").unwrap_or(info).split_once(':')?;
        let base = match address.parse::<Multiaddr>() {
            Ok(address) => url_of(&address)?,
            Err(_) => address.strip_prefix("ws").map_or(address.to_owned(), |rest| format!("http{rest}")),
        };
        let url: Uri = format!("{}/rpc/v0", base.trim_end_matches('/').trim_end_matches("/rpc/v0")).parse().ok()?;
        // A proxy or a redirect would get the token.
        let config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).timeout_connect(Some(CONNECT_PATIENCE)).build().into();
        let is_usable = !token.is_empty() && matches!(url.scheme_str(), Some("http" | "https"));
        is_usable.then(|| Self { url, token: token.to_owned(), agent, admins: Mutex::default() })
    }

    /// This machine's address on the way to the miner. Nothing is sent.
    pub fn way_back(&self) -> Result<IpAddr> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let from = |any: &str| {
            UdpSocket::bind(any).and_then(|socket| socket.connect((host, 9)).and_then(|()| socket.local_addr()))
        };
        Ok(from("0.0.0.0:0")
            .or_else(|_| from("[::]:0"))
            .with_context(|| format!("there is no route to {}", self.url))?
            .ip())
    }

    /// Posts JSON with the token, and gives the status and the body.
    pub fn post(&self, url: &str, body: &Value) -> Result<(u16, Vec<u8>)> {
        let exchange = || {
            let request = self.agent.post(url).header("Authorization", format!("Bearer {}", self.token));
            let mut response = request.content_type("application/json").send(body.to_string())?;
            Ok((response.status().as_u16(), response.body_mut().with_config().limit(ANSWER_BYTES).read_to_vec()?))
        };
        let silence =
            |error: ureq::Error| Silence { url: url.to_owned(), cause: self.without_token(&error.to_string()) };
        Ok(exchange().map_err(silence)?)
    }

    pub fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": format!("Filecoin.{method}"), "params": params});
        let (status, body) = self.post(&self.url.to_string(), &call)?;
        if status == 401 {
            bail!(TokenRefused);
        }
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (answer.is_object(), answer["error"]["message"].as_str()) {
            (false, _) => bail!("{} answers {method} with status {status} and no JSON-RPC", self.url),
            (_, Some(message)) if message.contains("missing permission") => bail!(TokenRefused),
            (_, Some(message)) => bail!("the miner refuses {method}: {:.500}", self.without_token(message)),
            _ => T::deserialize(answer["result"].take())
                .map_err(|_| anyhow!("the miner's answer to {method} is not Lotus's")),
        }
    }

    /// Whether the miner gives the bearer of this `Authorization` header admin rights. While it does not answer, its last
    /// word holds.
    pub fn is_admin(&self, authorization: &str) -> Result<bool, Silence> {
        let Some(token) = authorization.strip_prefix("Bearer ") else { return Ok(false) };
        let digest = Sha256::digest(token).into();
        let asked = self.admins.lock().get(&digest).copied();
        if asked.is_some_and(|asked| asked.elapsed() < TRUSTED.0) {
            return Ok(true);
        }
        let is_admin = match self.call::<Vec<String>>("AuthVerify", json!([token])).map_err(|it| it.downcast()) {
            Ok(rights) => rights.iter().any(|right| right == "admin"),
            Err(Ok(silence)) => return asked.map(|_| true).ok_or(silence),
            // The error may quote the token, and is not shown.
            Err(Err(_)) => false,
        };
        let mut admins = self.admins.lock();
        admins.remove(&digest);
        if is_admin && admins.len() >= TRUSTED.1 {
            admins.clear();
        }
        admins.extend(is_admin.then(|| (digest, Instant::now())));
        Ok(is_admin)
    }

    /// Also hides any other token that has the usual form.
    pub fn without_token(&self, text: &str) -> String {
        let text = text.replace(&self.token, "(token)");
        text.split(' ').map(|word| if word.contains("eyJ") { "(token)" } else { word }).join(" ")
    }
}

fn url_of(address: &Multiaddr) -> Option<String> {
    let mut parts = address.iter();
    let host = match parts.next()? {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => format!("[{ip}]"),
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.into_owned(),
        _ => return None,
    };
    let Protocol::Tcp(port) = parts.next()? else { return None };
    let is_secure = parts.any(|part| matches!(part, Protocol::Https | Protocol::Wss(_) | Protocol::Tls));
    Some(format!("{}://{host}:{port}", if is_secure { "https" } else { "http" }))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_silent_miner_leaves_a_known_token_trusted_and_any_other_unjudged() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let miner = Miner::new(&format!("own:http://{}", listener.local_addr().unwrap())).unwrap();
        std::thread::spawn(move || listener.incoming().take(2).for_each(drop));
        miner.admins.lock().insert(Sha256::digest("known").into(), Instant::now() - 2 * TRUSTED.0);
        assert!(miner.is_admin("Bearer known").unwrap());
        assert!(miner.is_admin("Bearer other").unwrap_err().to_string().contains("does not answer"));
    }

    #[test]
    fn the_address_is_read_as_lotus_reads_it() {
        let url = |info| Miner::new(info).map(|miner| miner.url.to_string());
        for info in [
            "t:/ip4/10.0.0.1/tcp/2345/http",
            "MINER_API_INFO=t:/ip4/10.0.0.1/tcp/2345\r\n",
            "t:ws://10.0.0.1:2345/",
            "t:http://10.0.0.1:2345/rpc/v0",
        ] {
            assert_eq!(url(info).as_deref(), Some("http://10.0.0.1:2345/rpc/v0"), "{info}");
        }
        assert_eq!(url("t:/ip6/::1/tcp/1/https").as_deref(), Some("https://[::1]:1/rpc/v0"));
        assert_eq!(
            ["/ip4/10.0.0.1/tcp/2345/http", "http://10.0.0.1:2345", ":http://a", "t:"].map(url),
            [const { None }; 4]
        );
    }
}
