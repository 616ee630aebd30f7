mod files;
mod keys;
