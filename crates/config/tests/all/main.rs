mod mistakes;
mod reading;
mod selection;

use wakelog_config::{Config, Reader};
use wakelog_model::Result;

fn read(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("wakelog.yaml");
    std::fs::write(&file, text).unwrap();
    let variables =
        |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    Reader { variables: &variables, check_url: &|_, _| Ok(()) }.read(&file, &[])
}
