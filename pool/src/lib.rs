//! A PostgreSQL connection pool for tokio.
