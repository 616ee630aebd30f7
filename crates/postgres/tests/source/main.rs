//! The source against real servers. `WAKELOG_TEST_POSTGRES_URL` points the conformance cases at your own.

mod fixture;

mod newest {
    wakelog_testkit::source_conformance!(crate::fixture::Shop::for_conformance().await);
}

mod oldest {
    wakelog_testkit::source_conformance!(
        crate::fixture::Shop::start(wakelog_testkit::postgres::OLDEST).await
    );
}
