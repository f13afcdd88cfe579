//! A proxy that counts a client's round trips, and spoils those that a test picks.
//!
//! It reads PostgreSQL's framing, so a client must connect with `sslmode=disable`. A *request* is
//! the messages up to a `Sync` or a `Query`, after which the client waits for a reply.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use parking_lot::Mutex;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// It is passed on, and so is its reply.
    #[default]
    None,
    /// The connection is cut before the server gets it.
    CutRequest,
    /// The server runs it, and the connection is cut in place of its reply.
    CutReply,
    /// The client is cut off at once, and the server gets it only on [`Proxy::deliver_delayed`].
    Delay,
    /// The server runs it, and the connection goes silent.
    Silence,
}

type Script = Box<dyn FnMut(&[u8]) -> Fault + Send>;

struct Shared {
    script: Mutex<Script>,
    requests: AtomicUsize,
    is_stopped: AtomicBool,
    /// Each delayed request, with its connection to the server.
    delayed: Mutex<Vec<(Vec<u8>, Arc<Link>)>>,
}

/// One client's connection, and the one to the server that is made for it.
struct Link {
    client: TcpStream,
    server: TcpStream,
    cuts_reply: AtomicBool,
    is_silent: AtomicBool,
    /// Held by the thread that relays replies for as long as it runs. Once `cuts_reply` is set, the
    /// thread ends at the next reply, so taking this lock waits for the server to answer.
    relaying: Mutex<()>,
}

/// A proxy on a free port of loopback.
pub struct Proxy {
    shared: Arc<Shared>,
    port: u16,
}

impl Proxy {
    /// Starts one in front of a port of loopback.
    pub fn start(server_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let script: Script = Box::new(|_| Fault::None);
        let shared = Arc::new(Shared {
            script: script.into(),
            requests: 0.into(),
            is_stopped: false.into(),
            delayed: Mutex::default(),
        });
        let accepting = shared.clone();
        thread::spawn(move || accept(&listener, server_port, &accepting));
        Ok(Self { shared, port })
    }

    /// Where it listens.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many requests it has seen.
    pub fn requests(&self) -> usize {
        self.shared.requests.load(SeqCst)
    }

    /// Has a function choose the fault of each request from now on, given its bytes.
    pub fn script(&self, script: impl FnMut(&[u8]) -> Fault + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    /// Sends the delayed requests, waits until the server has answered them, and returns their
    /// number.
    pub fn deliver_delayed(&self) -> usize {
        let delayed = std::mem::take(&mut *self.shared.delayed.lock());
        for (request, link) in &delayed {
            // The server may have been stopped since.
            (&link.server).write_all(request).ok();
            drop(link.relaying.lock());
        }
        delayed.len()
    }
}

impl Drop for Proxy {
    /// Wakes the thread that accepts connections, so that it ends.
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok();
    }
}

fn accept(listener: &TcpListener, server_port: u16, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        if shared.is_stopped.load(SeqCst) {
            return;
        }
        let shared = shared.clone();
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)) else { continue };
        let link = Link {
            client,
            server,
            cuts_reply: false.into(),
            is_silent: false.into(),
            relaying: Mutex::new(()),
        };
        let link = Arc::new(link);
        let replies = link.clone();
        thread::spawn(move || {
            let _relaying = replies.relaying.lock();
            replies.relay_replies().ok();
            replies.cut();
        });
        thread::spawn(move || {
            if link.relay_requests(&shared).is_err() {
                link.cut();
            }
        });
    }
}

impl Link {
    fn cut(&self) {
        // Either may have been closed already.
        self.client.shutdown(Shutdown::Both).ok();
        self.server.shutdown(Shutdown::Both).ok();
    }

    fn relay_requests(self: &Arc<Self>, shared: &Shared) -> io::Result<()> {
        self.server.set_nodelay(true)?;
        let mut client = BufReader::new(&self.client);
        // The first message has no type.
        let mut request = Vec::new();
        read_body(&mut client, &mut request)?;
        loop {
            (&self.server).write_all(&request)?;
            request.clear();
            if !read_request(&mut client, &mut request)? {
                continue;
            }
            shared.requests.fetch_add(1, SeqCst);
            let fault = shared.script.lock()(&request);
            match fault {
                Fault::None => {}
                Fault::CutRequest => return Err(io::ErrorKind::ConnectionAborted.into()),
                Fault::CutReply => self.cuts_reply.store(true, SeqCst),
                Fault::Silence => self.is_silent.store(true, SeqCst),
                Fault::Delay => {
                    self.cuts_reply.store(true, SeqCst);
                    shared.delayed.lock().push((request, self.clone()));
                    return self.client.shutdown(Shutdown::Both);
                }
            }
        }
    }

    fn relay_replies(&self) -> io::Result<()> {
        self.client.set_nodelay(true)?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = (&self.server).read(&mut buffer)?;
            if length == 0 || self.cuts_reply.load(SeqCst) {
                return Ok(());
            }
            if !self.is_silent.load(SeqCst) {
                (&self.client).write_all(&buffer[..length])?;
            }
        }
    }
}

/// Reads messages up to one that must be passed on, and says whether they are a request.
fn read_request(client: &mut impl Read, request: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        let mut kind = [0];
        client.read_exact(&mut kind)?;
        request.extend(kind);
        read_body(client, request)?;
        match &kind {
            b"S" | b"Q" => return Ok(true),
            // A step of authentication, or `Terminate`.
            b"p" | b"X" => return Ok(false),
            _ => {}
        }
    }
}

/// Appends a message's length, which counts its own four bytes, and then the rest of the message.
fn read_body(client: &mut impl Read, request: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    client.read_exact(&mut length)?;
    request.extend(length);
    let start = request.len();
    let rest = (u32::from_be_bytes(length) as usize).saturating_sub(4);
    request.resize(start + rest, 0);
    client.read_exact(&mut request[start..])
}
