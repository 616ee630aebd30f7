mod conformance;
mod fixture;
mod outside;
