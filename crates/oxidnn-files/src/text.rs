//! Text files, as editors and shells save them.

use std::borrow::Cow;
use std::io;

/// Decodes UTF-8, or the UTF-16 that a byte-order mark announces. The mark is dropped.
pub fn decode(bytes: &[u8]) -> io::Result<Cow<'_, str>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let reason = format!("it is not valid {}; save it as UTF-8", encoding.name());
        return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
    }
    Ok(text)
}
