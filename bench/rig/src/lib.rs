//! A throwaway PostgreSQL and a fault proxy.
