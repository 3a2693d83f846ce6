//! What block lists mostly hold. Such a key has no spaces or separators, so it shows where a key ends.

use std::net::IpAddr;

/// As long as an MD5 in hex.
const MIN_HASH_CHARS: usize = 32;

pub fn is_host(name: &str) -> bool {
    name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) && name.contains('.')
}

/// Not `J.P.` or `1.5`.
fn is_domain(name: &str) -> bool {
    let ending = name.rsplit('.').next().unwrap_or_default();
    is_host(name) && ending.len() > 1 && ending.starts_with(char::is_alphabetic)
}

/// With a scheme, or a domain and then a path.
pub fn is_url(word: &str) -> bool {
    word.contains("://") || word.split_once(['/', '?']).is_some_and(|(host, _)| is_domain(host))
}

/// Without its zone, as in `fe80::1%lo0`.
pub fn ip_in(word: &str) -> Option<IpAddr> {
    word.split('%').next()?.parse().ok()
}

/// A domain, URL, IP address, network or hash.
pub fn is_address(word: &str) -> bool {
    let hex = word.trim_start_matches("0x");
    is_domain(word.trim_start_matches("*."))
        || is_url(word)
        || word.split('/').next().and_then(ip_in).is_some()
        || (hex.len() >= MIN_HASH_CHARS && hex.bytes().all(|c| c.is_ascii_hexdigit()))
}
