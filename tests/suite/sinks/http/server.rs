//! An HTTP/1.1 server on loopback that answers as a test tells it to, and keeps what it was sent.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Post {
    /// The first line, without the version.
    pub target: String,
    /// The names are in lower case.
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub arrived: Instant,
}

pub enum Reply {
    Status(u16),
    /// A status and a header line.
    With(u16, String),
    Close,
}

type Answer = dyn Fn(&Post) -> Reply + Send + Sync;

pub struct Endpoint {
    pub port: u16,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Endpoint {
    pub fn start(answer: impl Fn(&Post) -> Reply + Send + Sync + 'static) -> Self {
        Self::listen(None, Arc::new(answer))
    }

    pub fn with_tls([certificate, key]: [String; 2]) -> Self {
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap();
        Self::listen(Some(Arc::new(config)), Arc::new(|_| Reply::Status(200)))
    }

    fn listen(tls: Option<Arc<ServerConfig>>, answer: Arc<Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = Self { port: listener.local_addr().unwrap().port(), posts: Arc::default() };
        let posts = Arc::clone(&endpoint.posts);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let tls = tls.clone().map(|config| ServerConnection::new(config).unwrap());
                let answer = Arc::clone(&answer);
                let posts = Arc::clone(&posts);
                thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(tls, socket), &*answer, &posts),
                    None => serve(socket, &*answer, &posts),
                });
            }
        });
        endpoint
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/hook", self.port)
    }

    /// Returns the requests so far, in the order of their arrival.
    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }
}

fn serve(stream: impl Read + Write, answer: &Answer, posts: &Mutex<Vec<Post>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let lines = (&mut stream).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let lines: Vec<_> = lines.collect::<Result<_, _>>()?;
        let Some((first, rest)) = lines.split_first() else { return Ok(()) };
        let pairs = rest.iter().filter_map(|line| line.split_once(": "));
        let headers: HashMap<_, _> = pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body)?;
        let target = first.trim_end_matches(" HTTP/1.1").to_owned();
        let post = Post { target, headers, body: serde_json::from_slice(&body)?, arrived: Instant::now() };
        posts.lock().unwrap().push(post.clone());
        let (status, header) = match answer(&post) {
            Reply::Status(status) => (status, "Server: test".to_owned()),
            Reply::With(status, header) => (status, header),
            Reply::Close => return Ok(()),
        };
        // Error pages often repeat the request.
        let words = format!("as the test wished\u{1b}[31m: {} {:?}", post.target, post.headers.get("x-token"));
        let reply = format!("HTTP/1.1 {status} X\r\n{header}\r\nContent-Length: {}\r\n\r\n{words}", words.len());
        stream.get_mut().write_all(reply.as_bytes())?;
        stream.get_mut().flush()?;
    }
}
