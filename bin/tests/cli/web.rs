//! A web server on loopback that says whatever a test tells it to.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: String,
}

pub struct Server {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn offset(&self) -> usize {
        self.header("range")
            .map_or(0, |range| range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap())
    }
}

pub fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n").as_bytes(), body].concat()
}

/// A file from the offset asked for, with the connection cut after `most` bytes.
pub fn file(request: &Request, content: &[u8], most: usize) -> Vec<u8> {
    let (from, size) = (request.offset(), content.len());
    let range = if from > 0 { format!("Content-Range: bytes {from}-{}/{size}\r\n", size - 1) } else { String::new() };
    let headers = format!("Content-Length: {}\r\n{range}", size - from);
    response(if from > 0 { 206 } else { 200 }, &headers, &content[from..size.min(from.saturating_add(most))])
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let server = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = server.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (requests, answer) = (requests.clone(), answer.clone());
                thread::spawn(move || {
                    let request = read(&stream);
                    requests.lock().unwrap().push(request.clone());
                    _ = stream.write_all(&answer(&request));
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// A connection that is not HTTP still counts as a request.
fn read(stream: &TcpStream) -> Request {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().into();
    let mut request = Request { path, headers: head.join("\n").to_lowercase(), body: String::new() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    let mut body = Vec::new();
    _ = reader.take(length).read_to_end(&mut body);
    request.body = String::from_utf8_lossy(&body).into();
    request
}
