mod fixture;
mod fold;
mod retention;
mod writer;
