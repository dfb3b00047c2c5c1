// SPDX-License-Identifier: GPL-2.0

//! TID RDMA, on the simulator's RC.

mod model;
mod scripted;
mod sequential;
mod wire;

use simulator::{rig, tid};
