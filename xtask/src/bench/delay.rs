//! A proxy on loopback that adds a network's delay.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

/// An address that is so much further away than `server`.
pub fn delayed(server: String, round_trip_millis: u64) -> Result<String> {
    if round_trip_millis == 0 {
        return Ok(server);
    }
    let (listener, one_way) = (TcpListener::bind("127.0.0.1:0")?, Duration::from_millis(round_trip_millis) / 2);
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || {
        listener.incoming().try_for_each(|client| {
            let (client, server) = (client?, TcpStream::connect(&server)?);
            relay(client.try_clone()?, server.try_clone()?, one_way).and(relay(server, client, one_way))
        })
    });
    Ok(address)
}

/// It reads on while earlier bytes wait, so that the delay does not limit the bandwidth.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> std::io::Result<()> {
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        let _ = receiver.into_iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
