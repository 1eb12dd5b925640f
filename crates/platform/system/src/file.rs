use std::io;
use std::path::Path;

use tokio::fs::File;
use tokio::io::AsyncReadExt;

/// Reads a whole file, or fails if it is larger than `max_bytes`.
pub(crate) async fn read(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    // The stated length is no guide: a pipe has none, and a file can grow.
    let mut reader = File::open(path).await?.take((max_bytes as u64).saturating_add(1));
    let mut content = Vec::new();
    reader.read_to_end(&mut content).await?;
    if content.len() > max_bytes {
        let message = format!("the file is larger than the limit of {max_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_up_to_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "12345").unwrap();
        assert_eq!(read(file.path(), 5).await.unwrap(), b"12345");
        assert_eq!(read(file.path(), usize::MAX).await.unwrap(), b"12345");
        let error = read(file.path(), 4).await.unwrap_err();
        assert_eq!(error.to_string(), "the file is larger than the limit of 4 bytes");
    }
}
