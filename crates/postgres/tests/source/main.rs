//! The source, on real servers and as a role that is no superuser. `WAKELOG_TEST_POSTGRES_URL` points
//! the cases under `newest` at a server of your own.

mod backlog;
mod columns;
mod connecting;
mod fixture;
mod gaps;
mod handover;
mod keys;
mod partitions;
mod preflight;
mod tables;
mod types;

mod newest {
    wakelog_testkit::source_conformance!(crate::fixture::Shop::for_conformance().await);
}

mod oldest {
    use wakelog_testkit::postgres::OLDEST;

    wakelog_testkit::source_conformance!(crate::fixture::Shop::start(OLDEST).await);
}
