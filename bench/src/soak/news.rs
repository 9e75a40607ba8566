//! Numbered notifications, and a check that the listener heard each one or said that it might not have.

use std::time::Duration;

use anyhow::{Result, bail};
use pgweir::{ListenEvent, Listener, Pool};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::tally::Breaches;
use crate::report::Report;

pub(super) const SCHEMA: &str = "create table news (number int4)";
pub(super) const CHANNEL: &str = "news";
/// It goes with a write, as most notifications do, and so only the primary of the moment takes it.
const SEND: &str =
    "with row as (insert into news values ($1) returning number) select pg_notify('news', number::text) from row";
const LAST: i32 = i32::MAX;

pub(super) struct News {
    /// The numbers whose commits were acknowledged, in order.
    sent: Vec<i32>,
    /// `None` is a gap.
    heard: Vec<Option<i32>>,
}

pub(super) async fn send_and_listen(mut listener: Listener, pool: Pool, stop: CancellationToken) -> Result<News> {
    let (mut sent, mut heard) = (Vec::new(), Vec::new());
    let listening = async {
        while heard.last() != Some(&Some(LAST)) {
            heard.push(match listener.recv().await? {
                ListenEvent::Notification(notification) => Some(notification.payload().parse()?),
                ListenEvent::Gap => None,
            });
        }
        anyhow::Ok(())
    };
    let sending = async {
        for number in (0..).take_while(|_| !stop.is_cancelled()) {
            sent.extend(pool.execute(SEND, &[&number]).await.is_ok().then_some(number));
            sleep(Duration::from_millis(5)).await;
        }
        for _ in 0..200 {
            sent.extend(pool.execute(SEND, &[&LAST]).await.is_ok().then_some(LAST));
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        ended = listening => ended?,
        () = sending => bail!("the listener stayed deaf after the last promotion"),
    }
    Ok(News { sent, heard })
}

impl News {
    /// The first that was sent between two which were heard with no gap between them, for each such pair.
    fn missed_in_silence(&self) -> impl Iterator<Item = i32> {
        let earlier = std::iter::once(&Some(-1)).chain(&self.heard);
        earlier.zip(&self.heard).filter_map(|(earlier, later)| {
            let (earlier, later) = earlier.zip(*later)?;
            self.sent.get(self.sent.partition_point(|sent| *sent <= earlier)).copied().filter(|next| *next < later)
        })
    }

    pub(super) fn check(&self, report: &mut Report) {
        let (mut breaches, gaps) = (Breaches::default(), self.heard.iter().filter(|event| event.is_none()).count());
        self.missed_in_silence().for_each(|number| breaches.add(format!("number {number}")));
        let unit = format!("notifications, with {} heard and {gaps} gaps", self.heard.len() - gaps);
        breaches.check(report, "No notification is missed without a gap", self.sent.len() as u64, &unit);
    }
}

#[cfg(test)]
mod tests {
    use super::News;

    #[test]
    fn only_a_gap_excuses_a_missing_notification() {
        let missed =
            |heard: &[_]| Vec::from_iter(News { sent: vec![0, 1, 3, 4], heard: heard.to_vec() }.missed_in_silence());
        assert_eq!(missed(&[Some(0), Some(1), Some(3), Some(4)]), [0; 0]);
        assert_eq!(missed(&[Some(0), None, Some(4)]), [0; 0]);
        assert_eq!(missed(&[Some(1), None, Some(2), Some(4)]), [0, 3]);
    }
}
