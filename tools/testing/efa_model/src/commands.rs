// SPDX-License-Identifier: GPL-2.0

//! The admin commands: their layouts, their trace, and the objects that have no queue.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    bus::{number, pack},
    device::Device,
    queues::{Cq, EventQueue, Qp, MAX_CONTEXTS},
    regions::Region,
};

pub const MAX_PDS: u64 = 256;
pub const MAX_AHS: u64 = 1024;

/// Opcode, name, and fields as `name:bytes`. A field named `_` must be zero, as must all that
/// follows the last. One whose name starts with `@` holds addresses, and is not traced.
#[rustfmt::skip]
const LAYOUTS: &[(u8, &str, &str)] = &[
    (1, "CREATE_QP", "pd:2 type:1 flags:1 _:8 @recv_ring:8 send_cq:4 recv_cq:4 _:8 send_bytes:4 \
        send_depth:4 recv_bytes:4 recv_depth:4 uar:2 sl:1"),
    (2, "MODIFY_QP", "mask:4 qp:4 state:4 from:4 qkey:4 psn:4 notify:1 rnr_retry:1"),
    (3, "QUERY_QP", "qp:4"),
    (4, "DESTROY_QP", "qp:4"),
    (5, "CREATE_AH", "gid_low:8 gid_high:8 pd:2"),
    (6, "DESTROY_AH", "ah:2 pd:2"),
    (7, "REG_MR", "pd:2 _:2 @pages:32 len:8 shift:1 rights:1 _:2 page_count:4 iova:8"),
    (8, "DEREG_MR", "key:4"),
    (9, "CREATE_CQ", "flags:1 format:1 depth:2 eq:2 _:2 @ring:8 _:4 sub_cqs:2 uar:2"),
    (10, "DESTROY_CQ", "cq:2"),
    (11, "GET_FEATURE", "_:13 feature:1"),
    (12, "SET_FEATURE", "len:4 @buffer:8 _:1 feature:1 _:6 groups:4"),
    (13, "GET_STATS", "_:12 type:1"),
    (14, "ALLOC_PD", ""),
    (15, "DEALLOC_PD", "pd:2"),
    (16, "ALLOC_UAR", ""),
    (17, "DEALLOC_UAR", "uar:2"),
    (18, "CREATE_EQ", "depth:2 vector:1 words:1 @ring:8 events:4"),
    (19, "DESTROY_EQ", "eq:2"),
];

#[derive(Clone, Copy, Debug)]
pub enum Status {
    Exhausted = 1,
    Malformed = 4,
    Illegal = 5,
    Busy = 7,
}

pub type Outcome<T = Vec<u8>> = Result<T, Status>;

pub fn require(condition: bool) -> Outcome<()> {
    condition.then_some(()).ok_or(Status::Illegal)
}

pub struct Command {
    pub name: &'static str,
    /// 0 for none, 1 for a buffer, 3 for a chain.
    pub control: u8,
    fields: Vec<(&'static str, Range<usize>)>,
    payload: Vec<u8>,
}

impl Command {
    pub fn parse(opcode: u8, control: u8, payload: &[u8]) -> Option<Self> {
        let &(_, name, layout) = LAYOUTS.iter().find(|layout| layout.0 == opcode)?;
        let (mut fields, mut rest, mut at) = (Vec::new(), payload.to_vec(), 0);
        for (name, size) in layout.split_whitespace().filter_map(|f| f.split_once(':')) {
            let place = at..at + size.parse::<usize>().unwrap();
            at = place.end;
            if name != "_" {
                rest[place.clone()].fill(0);
                fields.push((name, place));
            }
        }
        rest.iter().all(|&byte| byte == 0).then(|| Self {
            name,
            control,
            fields,
            payload: payload.to_vec(),
        })
    }

    pub fn bytes(&self, name: &str) -> &[u8] {
        let (_, place) = self.fields.iter().find(|field| field.0 == name).unwrap();
        &self.payload[place.clone()]
    }

    pub fn get(&self, name: &str) -> u64 {
        number(self.bytes(name), 0, self.bytes(name).len())
    }

    fn describe(&self) -> String {
        let traced = self.fields.iter().filter(|field| !field.0.starts_with('@'));
        let start = format!("{} control={}", self.name, self.control);
        traced.fold(start, |line, (name, _)| {
            format!("{line} {name}={}", self.get(name))
        })
    }
}

pub type Table<T> = BTreeMap<u64, T>;

/// The lowest number below `limit` that is free.
pub fn vacancy<T>(table: &Table<T>, limit: u64) -> Outcome<u64> {
    let free = (0..limit).find(|number| !table.contains_key(number));
    free.ok_or(Status::Exhausted)
}

fn add<T>(table: &mut Table<T>, limit: u64, value: T) -> Outcome {
    let number = vacancy(table, limit)?;
    table.insert(number, value);
    Ok(pack(&[(number, 2)]))
}

fn remove<T>(table: &mut Table<T>, number: u64, in_use: bool) -> Outcome {
    (!in_use).then_some(()).ok_or(Status::Busy)?;
    require(table.remove(&number).is_some()).map(|()| Vec::new())
}

#[derive(Default)]
pub struct Objects {
    pub contexts: Table<()>,
    pub pds: Table<()>,
    /// Each has a domain and an address.
    pub ahs: Table<(u64, [u8; 16])>,
    pub regions: Table<Region>,
    pub eqs: Table<EventQueue>,
    pub cqs: Table<Cq>,
    pub qps: Table<Qp>,
}

impl Objects {
    /// Those that processes have made.
    pub fn count(&self) -> usize {
        let queues = self.cqs.len() + self.qps.len();
        self.contexts.len() + self.pds.len() + self.ahs.len() + self.regions.len() + queues
    }
}

impl Device {
    pub fn execute(&mut self, command: &Command) -> Outcome {
        let outcome = self.dispatch(command);
        let status = outcome.as_ref().err();
        if self.bus.master && matches!(status, Some(Status::Illegal | Status::Busy)) {
            self.bus
                .complain(format!("{status:?}: {}", command.describe()));
        }
        self.record(command.describe());
        outcome
    }

    fn dispatch(&mut self, command: &Command) -> Outcome {
        let (all, get) = (&mut self.objects, |name| command.get(name));
        match command.name {
            "GET_FEATURE" => self.get_feature(get("feature")),
            "SET_FEATURE" => self.set_feature(command),
            "GET_STATS" => self.port.statistics(get("type")),
            "ALLOC_UAR" => add(&mut all.contexts, MAX_CONTEXTS, ()),
            "DEALLOC_UAR" => {
                let in_use = all.cqs.values().any(|cq| cq.context == get("uar"));
                remove(&mut all.contexts, get("uar"), in_use)
            }
            "ALLOC_PD" => add(&mut all.pds, MAX_PDS, ()),
            "DEALLOC_PD" => {
                let mut users = (all.qps.values().map(|qp| qp.queues.pd))
                    .chain(all.regions.values().map(|region| region.pd))
                    .chain(all.ahs.values().map(|ah| ah.0));
                remove(&mut all.pds, get("pd"), users.any(|pd| pd == get("pd")))
            }
            "CREATE_AH" => {
                let gid = [command.bytes("gid_low"), command.bytes("gid_high")].concat();
                let ah = (get("pd"), gid.try_into().unwrap());
                // Sharing a handle is the driver's work.
                require(all.pds.contains_key(&ah.0) && !all.ahs.values().any(|old| *old == ah))?;
                add(&mut all.ahs, MAX_AHS, ah)
            }
            "DESTROY_AH" => {
                require(all.ahs.get(&get("ah")).is_some_and(|ah| ah.0 == get("pd")))?;
                remove(&mut all.ahs, get("ah"), false)
            }
            "REG_MR" => self.register_region(command),
            "DEREG_MR" => remove(&mut all.regions, get("key"), false),
            "CREATE_EQ" => self.create_event_queue(command),
            "DESTROY_EQ" => {
                let in_use = all.cqs.values().any(|cq| cq.events == Some(get("eq")));
                remove(&mut all.eqs, get("eq"), in_use)
            }
            "CREATE_CQ" => self.create_cq(command),
            "DESTROY_CQ" => {
                let in_use = all
                    .qps
                    .values()
                    .any(|qp| qp.queues.cqs.contains(&get("cq")));
                remove(&mut all.cqs, get("cq"), in_use)
            }
            "CREATE_QP" => self.create_qp(command),
            "MODIFY_QP" => self.modify_qp(command),
            "QUERY_QP" => Ok(all
                .qps
                .get(&Qp::number(command))
                .ok_or(Status::Illegal)?
                .query()),
            "DESTROY_QP" => remove(&mut all.qps, Qp::number(command), false),
            name => unreachable!("{name} has a layout only"),
        }
    }
}
