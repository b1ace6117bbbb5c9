//! Stand-ins on loopback for the clouds' servers, and a way to run pinlane so that it can reach no others.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use kafka_protocol::messages as kafka;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::cluster::{Files, Setup};
use crate::support::binary::{Finished, Process};

/// Gives each connection to `serve` on a thread of its own, and returns the address.
pub fn listen(serve: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let serve = Arc::new(serve);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    address
}

#[derive(Clone, Debug)]
pub struct HttpRequest {
    /// The method and the target, such as `POST /token`.
    pub line: String,
    /// The headers, by their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl HttpRequest {
    /// Returns a field of the form or the query, still escaped.
    pub fn field(&self, name: &str) -> &str {
        let mut pairs = self.body.split('&').chain(self.line.split(['?', '&']));
        pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_else(|| panic!("{name}: {self:?}"))
    }
}

pub struct HttpStub {
    pub address: String,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
}

impl HttpStub {
    /// `respond` returns a status and a body. With the status 0, the stub stays silent until the client gives up.
    pub fn start(respond: impl Fn(&HttpRequest) -> (u16, String) + Send + Sync + 'static) -> Self {
        let requests = Arc::<Mutex<Vec<HttpRequest>>>::default();
        let log = requests.clone();
        let address = listen(move |stream| {
            let mut input = BufReader::new(&stream);
            let head: Vec<_> =
                input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let headers = head.iter().filter_map(|line| line.split_once(": "));
            let headers: BTreeMap<_, _> =
                headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
            let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
            input.read_exact(&mut body).ok()?;
            let line = head.first()?.strip_suffix(" HTTP/1.1")?.to_owned();
            let request = HttpRequest { line, headers, body: String::from_utf8(body).unwrap() };
            log.lock().unwrap().push(request.clone());

            let (status, body) = respond(&request);
            if status == 0 {
                return input.read_to_end(&mut Vec::new()).ok().map(drop);
            }
            write!(&stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .ok()
        });
        Self { address, requests }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn requests(&self) -> Vec<HttpRequest> {
        self.requests.lock().unwrap().clone()
    }
}

/// Runs `pinlane check --connect` against a broker that has no topics, and accepts any login unless that holds the word
/// `Refused`. It repeats such a login in its refusal.
pub struct LoginProbe {
    pub files: Files,
    address: String,
    /// The mechanism and the message of each login.
    logins: Arc<Mutex<Vec<(String, String)>>>,
}

impl LoginProbe {
    pub fn start() -> Self {
        let logins = Arc::<Mutex<Vec<_>>>::default();
        let log = logins.clone();
        Self { files: Files::new(), address: listen(move |stream| serve_logins(stream, &log)), logins }
    }

    pub fn setup(&self) -> Setup {
        Setup::new().set("bootstrap.servers", &self.address).set("security.protocol", "SASL_PLAINTEXT")
    }

    /// The process has only these variables, an empty home folder, and the clouds' metadata services switched off.
    pub fn check(&self, setup: &Setup, variables: &[(&str, &str)]) -> Finished {
        let mut command = setup.command(&["check", "--connect"]);
        command.env_clear().env("HOME", self.files.path(""));
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_GCE_CHECK", "true");
        Process::spawn(command.envs(variables.iter().copied())).finish()
    }

    /// Returns the mechanism and the message of the first login.
    #[track_caller]
    pub fn log_in(&self, setup: &Setup, variables: &[(&str, &str)]) -> (String, String) {
        self.logins.lock().unwrap().clear();
        let finished = self.check(setup, variables);
        assert!(finished.status.success(), "{}", finished.log);
        self.logins.lock().unwrap()[0].clone()
    }

    #[track_caller]
    pub fn bearer_token(&self, setup: &Setup, variables: &[(&str, &str)]) -> String {
        let (mechanism, message) = self.log_in(setup, variables);
        assert_eq!(mechanism, "OAUTHBEARER");
        message.strip_prefix("n,,\x01auth=Bearer ").unwrap().split('\x01').next().unwrap().to_owned()
    }

    pub fn login_count(&self) -> usize {
        self.logins.lock().unwrap().len()
    }
}

fn serve_logins(mut stream: TcpStream, logins: &Mutex<Vec<(String, String)>>) -> Option<()> {
    let mut mechanism = String::new();
    loop {
        let mut size = [0; 4];
        stream.read_exact(&mut size).ok()?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut frame).ok()?;
        let mut frame = bytes::Bytes::from(frame);
        let header = kafka_protocol::protocol::decode_request_header_from_buffer(&mut frame).unwrap();
        let version = header.request_api_version;

        // None of the versions on offer has tagged fields in its header.
        let mut reply = header.correlation_id.to_be_bytes().to_vec();
        let encoded = match ApiKey::try_from(header.request_api_key).unwrap() {
            ApiKey::ApiVersions => {
                let offer = |(key, max)| {
                    kafka::api_versions_response::ApiVersion::default().with_api_key(key as i16).with_max_version(max)
                };
                let offers = [(ApiKey::Metadata, 8), (ApiKey::SaslHandshake, 1), (ApiKey::SaslAuthenticate, 1)];
                kafka::ApiVersionsResponse::default()
                    .with_api_keys(offers.map(offer).into())
                    .encode(&mut reply, version)
            }
            ApiKey::SaslHandshake => {
                mechanism = kafka::SaslHandshakeRequest::decode(&mut frame, version).unwrap().mechanism.to_string();
                kafka::SaslHandshakeResponse::default().encode(&mut reply, version)
            }
            ApiKey::SaslAuthenticate => {
                let message = kafka::SaslAuthenticateRequest::decode(&mut frame, version).unwrap().auth_bytes;
                let message = String::from_utf8(message.into()).unwrap();
                logins.lock().unwrap().push((mechanism.clone(), message.clone()));
                let mut response = kafka::SaslAuthenticateResponse::default();
                if let Some(at) = message.find("Refused") {
                    response.error_code = kafka_protocol::ResponseError::SaslAuthenticationFailed.code();
                    response.error_message = Some(format!("no such login: {}", &message[at..]).into());
                }
                response.encode(&mut reply, version)
            }
            _ => {
                let port = stream.local_addr().unwrap().port().into();
                let broker = kafka::metadata_response::MetadataResponseBroker::default();
                let brokers = vec![broker.with_host("127.0.0.1".into()).with_port(port)];
                kafka::MetadataResponse::default().with_brokers(brokers).encode(&mut reply, version)
            }
        };
        encoded.unwrap();
        stream.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat()).ok()?;
    }
}
