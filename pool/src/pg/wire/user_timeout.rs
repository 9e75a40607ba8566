//! Keeps `TCP_USER_TIMEOUT` from ending a transfer that is slow but healthy.
//!
//! The option makes Linux drop a connection whose data goes unacknowledged, which finds a vanished
//! server quickly. It also counts data that waits because the server's receive window is full, and a
//! server that waits on a lock reads nothing. So the option is in force only while the bytes that the
//! server has not yet answered are too few to fill a window.

use std::io;
use std::time::Duration;

use super::socket::Socket;

/// Well under the receive window that operating systems start with, which is about 64 KiB.
const FITS_ANY_WINDOW: usize = 8 * 1024;

#[derive(Default)]
pub(super) struct UserTimeout {
    /// The bytes written since the server last owed no reply.
    unanswered: usize,
    /// The option's value, while it is switched off.
    suspended: Option<Duration>,
}

impl UserTimeout {
    /// A run of small requests makes no system call here.
    pub fn wrote(&mut self, count: usize, socket: &Socket) -> io::Result<()> {
        let fitted = self.unanswered <= FITS_ANY_WINDOW;
        self.unanswered = self.unanswered.saturating_add(count);
        let fits = self.unanswered <= FITS_ANY_WINDOW;
        if fits && self.suspended.is_some() {
            socket.replace_user_timeout(self.suspended.take())?;
        } else if fitted && !fits && self.suspended.is_none() {
            self.suspended = socket.replace_user_timeout(None)?;
        }
        Ok(())
    }

    /// The server has answered everything, and so has read everything.
    pub fn answered(&mut self) {
        self.unanswered = 0;
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::super::replies::Owner;
    use super::super::stream::Stream;
    use super::super::{Until, Wire};
    use super::*;

    #[tokio::test]
    async fn the_timeout_is_off_from_a_large_request_until_a_small_one_follows_its_answer() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = Socket::from(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
        let mut server = listener.accept().await.unwrap().0;
        let limit = Some(Duration::from_secs(60));
        socket.replace_user_timeout(limit).unwrap();
        let mut wire = Wire::new(Stream::Plain(socket.clone()));

        for (queries, expected) in [(&[5000][..], limit), (&[5000], limit), (&[5000, 5000, 1], None), (&[1], limit)] {
            for &length in queries {
                wire.outbox.query(&" ".repeat(length), Owner::Caller);
                wire.wait(Until::ReadOrWritten).await.unwrap();
            }
            assert_eq!(socket.replace_user_timeout(expected).unwrap(), expected, "{queries:?}");
            while !wire.replies().is_settled() {
                server.write_all(b"Z\0\0\0\x05I").await.unwrap();
                wire.wait(Until::Read).await.unwrap();
                let (frame, replies) = wire.peek().unwrap().unwrap();
                replies.accept(frame).unwrap();
                wire.skip(6);
            }
        }
    }
}
