//! The user's settings for the hub, which are found where `huggingface_hub` looks for them.

use crate::files;
use anyhow::{Context, Result};
use std::{env, path::PathBuf};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// The hub's URL, without a slash at its end.
pub(super) fn endpoint() -> String {
    text("HF_ENDPOINT").as_deref().unwrap_or(DEFAULT_ENDPOINT).trim_end_matches('/').to_owned()
}

pub(super) fn cache() -> Result<PathBuf> {
    let cache = env::var_os("OXIDNN_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = cache.or_else(|| Some(dirs::cache_dir()?.join("oxidnn")));
    cache.context("this user has no cache folder; set OXIDNN_CACHE")
}

pub(super) fn is_offline() -> bool {
    is_true(text("HF_HUB_OFFLINE").or_else(|| text("TRANSFORMERS_OFFLINE")))
}

/// The token in the environment, or else the one that `hf auth login` stored.
pub(super) fn token() -> Result<Option<String>> {
    if is_true(text("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        return Ok(None);
    }
    if let Some(token) = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")) {
        return Ok(Some(token));
    }
    match token_file().filter(|path| path.is_file()) {
        Some(path) => files::read(&path, |bytes| Ok(trimmed(&oxidnn_files::text::decode(bytes)?))),
        None => Ok(None),
    }
}

/// `huggingface_hub` uses `~/.cache` on every system, also on macOS and Windows.
fn token_file() -> Option<PathBuf> {
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = || path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
    path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|path| !path.is_empty())?);
    match path.strip_prefix("~") {
        Ok(within_home) => Some(env::home_dir()?.join(within_home)),
        Err(_) => Some(path),
    }
}

fn text(name: &str) -> Option<String> {
    trimmed(&env::var(name).ok()?)
}

fn trimmed(value: &str) -> Option<String> {
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(&*value.to_uppercase(), "1" | "ON" | "YES" | "TRUE"))
}
