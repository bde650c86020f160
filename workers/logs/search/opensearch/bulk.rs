//! The bulk API, with each item judged by itself.

use std::collections::VecDeque;

use reqwest::StatusCode;
use serde::Deserialize;

use super::client::{Client, ServerError};
use crate::workers::logs::backend::Outage;

const LARGEST_REQUEST: usize = 5 << 20;
const MOST_ITEMS: usize = 10_000;

/// The items of a bulk request, each an action line and perhaps a document line.
#[derive(Default)]
pub(super) struct Bulk {
    pub lines: Vec<u8>,
    ends: Vec<usize>,
}

/// Why the server did not take an item.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[error("{kind}: {}", reason.as_deref().unwrap_or("no reason given"))]
#[serde(default)]
pub(super) struct Rejection {
    #[serde(rename = "type")]
    pub kind: String,
    /// Null for an exception that has no message.
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(alias = "create", alias = "delete")]
    index: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Rejection>,
}

enum Delivery {
    Done,
    Later(Rejection),
    Never(Rejection),
}

impl Outcome {
    fn delivery(self) -> Delivery {
        // A used id means that an earlier attempt got through; deleting what is gone is a 404 with no error.
        if matches!((self.status, &self.error), (200..300 | 409, _) | (404, None)) {
            return Delivery::Done;
        }
        let error = self.error.unwrap_or_default();
        // These come as 400, yet are about the index or the cluster (such as its limit on shards), not the item.
        let is_about_the_server = ["index_closed_exception", "validation_exception", "cluster_block_exception"]
            .contains(&error.kind.as_str())
            || error.reason.as_ref().is_some_and(|reason| reason.contains("shards open"));
        if matches!(self.status, 400 | 413) && !is_about_the_server {
            Delivery::Never(error)
        } else {
            Delivery::Later(error)
        }
    }
}

impl Bulk {
    /// Makes an item of what was appended to `lines` since the last.
    pub fn end_item(&mut self) {
        self.lines.push(b'\n');
        self.ends.push(self.lines.len());
    }

    fn item(&self, number: usize) -> &[u8] {
        &self.lines[number.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[number]]
    }

    /// Sends every item until the server has taken or rejected it, and returns the rejected ones by number.
    pub async fn send(&self, client: &Client, refresh: bool) -> Result<Vec<(usize, Rejection)>, ServerError> {
        let path =
            format!("_bulk?refresh={refresh}&filter_path=items.*.status,items.*.error.type,items.*.error.reason");
        let mut waiting: VecDeque<_> = (0..self.ends.len()).collect();
        let (mut rejected, mut outage) = (Vec::new(), Outage::new("opensearch"));
        let (mut limit, mut ceiling) = (LARGEST_REQUEST, LARGEST_REQUEST);
        while !waiting.is_empty() {
            let (sent, lines) = self.take(&mut waiting, limit);
            let (again, trouble) = match client.post_lines(&path, &lines).await {
                Ok(reply) => sort_outcomes(&sent, reply, &mut rejected)?,
                Err(error) => match error.status() {
                    Some(StatusCode::PAYLOAD_TOO_LARGE) if sent.len() == 1 => {
                        let reason = Some("it is larger than the server's limit on a request".into());
                        rejected.push((sent[0], Rejection { kind: "too_large".into(), reason }));
                        (Vec::new(), None)
                    }
                    // A request too large for the server's heap gets the same 429 as a busy server gives.
                    Some(status @ (StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS)) => {
                        limit = lines.len() / 2;
                        ceiling = if status == StatusCode::PAYLOAD_TOO_LARGE { limit } else { ceiling };
                        (sent.clone(), (status == StatusCode::TOO_MANY_REQUESTS).then_some(error))
                    }
                    Some(StatusCode::UNAUTHORIZED) => return Err(error),
                    _ => (sent.clone(), Some(error)),
                },
            };
            if again.len() < sent.len() {
                outage.end();
                limit = (limit.max(lines.len()) * 5 / 4).min(ceiling);
            }
            again.into_iter().rev().for_each(|number| waiting.push_front(number));
            if let Some(trouble) = trouble {
                outage.wait(trouble).await?;
            }
        }
        Ok(rejected)
    }

    /// Sends the items in one request, and fails unless the server takes them all.
    pub async fn send_once(&self, client: &Client) -> Result<(), ServerError> {
        let reply: Reply = client.post_lines("_bulk", &self.lines).await?;
        let refusal = reply.items.into_iter().find_map(|item| item.index.error);
        refusal.map_or(Ok(()), |why| Err(ServerError::NotYet(why.to_string())))
    }

    /// Takes at least one item, and more while they fit in `limit` bytes.
    fn take(&self, waiting: &mut VecDeque<usize>, limit: usize) -> (Vec<usize>, Vec<u8>) {
        let (mut taken, mut lines) = (Vec::new(), Vec::with_capacity(limit.min(self.lines.len())));
        while let Some(number) = waiting.pop_front_if(|&mut number| {
            taken.is_empty() || (taken.len() < MOST_ITEMS && lines.len() + self.item(number).len() <= limit)
        }) {
            taken.push(number);
            lines.extend_from_slice(self.item(number));
        }
        (taken, lines)
    }
}

/// Notes the rejected items, and returns those to send again, with the reason.
fn sort_outcomes(
    sent: &[usize],
    reply: Reply,
    rejected: &mut Vec<(usize, Rejection)>,
) -> Result<(Vec<usize>, Option<ServerError>), ServerError> {
    if reply.items.len() != sent.len() {
        return Err(ServerError::Garbled(format!("{} outcomes for {} items", reply.items.len(), sent.len())));
    }
    let (mut again, mut trouble) = (Vec::new(), None);
    for (&number, item) in sent.iter().zip(reply.items) {
        match item.index.delivery() {
            Delivery::Done => {}
            Delivery::Never(rejection) => rejected.push((number, rejection)),
            Delivery::Later(why) => {
                again.push(number);
                trouble.get_or_insert_with(|| ServerError::NotYet(why.to_string()));
            }
        }
    }
    Ok((again, trouble))
}
