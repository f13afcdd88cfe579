//! Canned replies on loopback, with as much metadata as a request's `Accept` asks for.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::LazyLock,
    thread,
};

use crate::{ACCOUNT, TABLE};

const ETAG: &str = r#"W/"datetime'2026-03-05T09%3A00%3A00.1234567Z'""#;

struct Replies {
    row: String,
    page: String,
    inserted: String,
}

static MINIMAL: LazyLock<Replies> = LazyLock::new(|| Replies::new(false));
static FULL: LazyLock<Replies> = LazyLock::new(|| Replies::new(true));

/// Starts the server on a thread of its own, and returns the account's endpoint.
pub(crate) fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}/{ACCOUNT}", listener.local_addr()?);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(&stream));
        }
    });
    Ok(endpoint)
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(Ok(0), str::parse).map_err(io::Error::other)?;
        io::copy(&mut reader.by_ref().take(length), &mut io::sink())?;

        let replies = if head.contains("odata=fullmetadata") { &*FULL } else { &*MINIMAL };
        let reply = if head.starts_with("POST") {
            &replies.inserted
        } else if head.contains("RowKey=") {
            &replies.row
        } else {
            &replies.page
        };
        stream.write_all(reply.as_bytes())?;
    }
}

impl Replies {
    fn new(full: bool) -> Self {
        let metadata = format!(r#""odata.metadata":"{}/$metadata#{TABLE}""#, origin());
        let rows: Vec<_> = (0..1000).map(|n| format!("{{{}}}", members(n, full))).collect();
        Self {
            row: reply("200 OK", &format!("{{{metadata},{}}}", members(1, full))),
            page: reply("200 OK", &format!(r#"{{{metadata},"value":[{}]}}"#, rows.join(","))),
            inserted: reply("204 No Content", ""),
        }
    }
}

fn origin() -> String {
    format!("https://{ACCOUNT}.table.core.windows.net")
}

fn reply(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nContent-Type: application/json\r\n\
         Location: {}/{TABLE}\r\nPreference-Applied: return-no-content\r\n\
         ETag: {ETAG}\r\nServer: Windows-Azure-Table/1.0\r\nx-ms-version: 2019-02-02\r\n\
         x-ms-request-id: 5f2f8a3e-0002-0041-3c4d-6e7f80000000\r\n\
         Date: Thu, 05 Mar 2026 09:00:00 GMT\r\n\r\n{body}",
        body.len(),
        origin(),
    )
}

/// The JSON members of row `n`, with full or minimal metadata.
fn members(n: u32, full: bool) -> String {
    let link = format!("{TABLE}(PartitionKey='europe',RowKey='{n:08}')");
    let mut members = Vec::new();
    if full {
        members.extend([
            format!(r#""odata.type":"{ACCOUNT}.{TABLE}","odata.id":"{}/{link}""#, origin()),
            format!(r#""odata.editLink":"{link}","Timestamp@odata.type":"Edm.DateTime""#),
        ]);
    }
    members.extend([
        format!(r#""odata.etag":{ETAG:?},"PartitionKey":"europe","RowKey":"{n:08}""#),
        format!(r#""Timestamp":"2026-03-05T09:00:00.{n:07}Z","Name":"Customer {n}""#),
        format!(r#""Email":"customer{n}@example.com","Age":{},"Active":true"#, 20 + n % 60),
        format!(r#""Discount":0.25,"Points@odata.type":"Edm.Int64","Points":"{n}""#),
        format!(r#""Since@odata.type":"Edm.DateTime","Since":"2020-01-02T03:04:05.{n:07}Z""#),
        format!(r#""Code@odata.type":"Edm.Guid","Code":"c9da6455-213d-42c9-9a79-{n:012x}""#),
    ]);
    members.join(",")
}
