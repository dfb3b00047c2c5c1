// SPDX-License-Identifier: GPL-2.0

//! A model of an EFA adapter, served to QEMU over vfio-user: `efa_model SOCKET DIRECTORY`.
//!
//! Its port is looped back to itself. It shares no definition of a register or an admin command
//! with `efa_rs`. `DIRECTORY` is how tests steer it; see [`control`].

#![forbid(unsafe_code)]

mod admin;
mod bus;
mod commands;
mod control;
mod data_path;
mod device;
mod features;
mod pci;
mod queues;
mod regions;

use std::{
    env,
    error::Error,
    fs::File,
    path::PathBuf,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Instant,
};

use device::Device;

/// The device, and the signal that it has work.
pub struct Shared {
    device: Mutex<Device>,
    work: Condvar,
}

/// Does all that is not an immediate answer to an access.
fn work(shared: &Shared) {
    loop {
        let mut device = shared.device.lock().unwrap();
        let pause = device.run().saturating_duration_since(Instant::now());
        drop(shared.work.wait_timeout(device, pause).unwrap());
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let [socket, directory] = &paths[..] else {
        return Err("usage: efa_model SOCKET DIRECTORY".into());
    };
    let send_rings = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(socket.with_extension("rings"))?;
    send_rings.set_len(queues::SEND_RINGS_SIZE)?;

    let server = pci::server(socket, &send_rings)?;
    let shared = Arc::new(Shared {
        device: Mutex::new(Device::new(send_rings, directory.clone())),
        work: Condvar::new(),
    });
    let mut function = pci::Function::new(shared.clone());
    thread::spawn(move || work(&shared));
    Ok(server.run(&mut function)?)
}
