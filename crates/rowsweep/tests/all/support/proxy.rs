//! A TCP proxy on loopback, in front of one of our own servers, that misbehaves on cue.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToServer,
    ToClient,
}

pub enum Fate {
    Pass,
    /// Drop the bytes, and the connection.
    Cut,
    /// Deliver the bytes, and lose the reply.
    PassThenCut,
}

type Meddler = Arc<dyn Fn(Direction, &mut Vec<u8>) -> Fate + Send + Sync>;

/// Returns the proxy's address. `meddle` sees, and may change or delay, everything that passes.
pub fn proxy(server: String, meddle: impl Fn(Direction, &mut Vec<u8>) -> Fate + Send + Sync + 'static) -> String {
    proxy_to(move || server.clone(), meddle)
}

/// Asks where the server is for each connection.
pub fn proxy_to(
    server: impl Fn() -> String + Send + 'static,
    meddle: impl Fn(Direction, &mut Vec<u8>) -> Fate + Send + Sync + 'static,
) -> String {
    let (listener, meddle): (_, Meddler) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(meddle));
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(server()) else { continue };
            for (direction, from, to) in
                [(Direction::ToServer, &client, &server), (Direction::ToClient, &server, &client)]
            {
                let (from, to, meddle) = (from.try_clone().unwrap(), to.try_clone().unwrap(), meddle.clone());
                thread::spawn(move || relay(direction, from, to, &meddle));
            }
        }
    });
    address
}

fn relay(direction: Direction, mut from: TcpStream, mut to: TcpStream, meddle: &Meddler) {
    let (mut buffer, _) = (vec![0; 1 << 16], to.set_nodelay(true));
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut bytes = buffer[..length].to_vec();
        match meddle(direction, &mut bytes) {
            Fate::Pass if to.write_all(&bytes).is_ok() => continue,
            Fate::PassThenCut => drop(from.shutdown(Shutdown::Both).and_then(|()| to.write_all(&bytes))),
            _ => {}
        }
        break;
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Write));
}
