//! The records that the load generators write.

use std::io::Write;

#[derive(Default)]
pub struct Event {
    seed: u64,
    pub value: Vec<u8>,
}

impl Event {
    /// Makes the next value: JSON-like text that compresses about threefold, as event streams do.
    pub fn invent(&mut self, size: usize) {
        const FIELDS: [&str; 6] = ["user_id", "session", "event_type", "price_cents", "region", "page"];
        const WORDS: [&str; 6] = ["checkout", "view", "eu-west-1", "/catalog/shoes", "add_to_cart", "mobile"];
        self.value.clear();
        for field in FIELDS.iter().cycle() {
            self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let random = (self.seed >> 33) as usize;
            match random % 2 {
                0 => write!(self.value, "\"{field}\":{},", random % 10_000_000).unwrap(),
                _ => write!(self.value, "\"{field}\":\"{}\",", WORDS[random / 2 % 6]).unwrap(),
            }
            if self.value.len() >= size {
                return self.value.truncate(size);
            }
        }
    }

    pub fn key(&self) -> [u8; 8] {
        (self.seed >> 40).to_be_bytes()
    }
}
