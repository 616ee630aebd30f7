//! Throwaway servers, outside readers, fault injection and conformance suites.
