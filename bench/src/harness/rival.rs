//! What the [`Service`](super::Service) needs from a pool, so that one handler serves them all.

use anyhow::Result;
use pgweir::types::ToSql;
use pgweir_server::Gauges;

/// A pool that can be put under a load in this process.
pub trait Rival: Send + Sync + 'static {
    /// The guard that a borrower holds.
    type Lease: Send;

    /// Borrows a connection.
    fn acquire(&self) -> impl Future<Output = Result<Self::Lease>> + Send;

    /// Runs a statement that has one parameter.
    fn execute(
        lease: &mut Self::Lease,
        sql: &str,
        parameter: &(dyn ToSql + Sync),
    ) -> impl Future<Output = Result<()>> + Send;

    /// Active, idle, total and waiting. The service measures times itself.
    fn gauges(&self) -> Gauges;

    /// How many leaks the pool has warned of.
    fn leak_reports(&self) -> u64;
}

impl Rival for pgweir::Pool {
    type Lease = pgweir::Lease;

    async fn acquire(&self) -> Result<Self::Lease> {
        Ok(self.acquire().await?)
    }

    async fn execute(lease: &mut Self::Lease, sql: &str, parameter: &(dyn ToSql + Sync)) -> Result<()> {
        lease.execute(sql, &[parameter]).await?;
        Ok(())
    }

    fn gauges(&self) -> Gauges {
        let pgweir::Status { active, idle, total, waiting, .. } = self.status();
        Gauges { active, idle, total, waiting, ..Gauges::default() }
    }

    fn leak_reports(&self) -> u64 {
        self.metrics().leak_reports
    }
}
