//! The PostgreSQL destination, on real servers and as a role that is no superuser.

mod admin;
mod cost;
mod failures;
mod fixture;
mod readers;
mod types;
mod views;

mod newest {
    wakelog_testkit::destination_conformance!(crate::fixture::Place::new().await);
}

mod oldest {
    use wakelog_testkit::postgres::OLDEST;

    wakelog_testkit::destination_conformance!(crate::fixture::Place::throwaway(OLDEST).await);
}
