// SPDX-License-Identifier: GPL-2.0

//! The IP and UDP headers around a packet.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The UDP port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The bytes at the front of a datagram's receive buffer that describe its sender.
pub const GRH_SIZE: usize = 40;

const IPV4_SIZE: usize = 20;
const IPV6_SIZE: usize = 40;
const UDP_SIZE: usize = 8;
const PROTOCOL_UDP: u8 = 17;
const IPV4_PLAIN: u8 = 0x45;
const DONT_FRAGMENT: u8 = 0x40;
const CONGESTION_EXPERIENCED: u8 = 3;

/// What the sender chooses of the IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The source address.
    pub source: IpAddr,
    /// The destination address, of the same family.
    pub dest: IpAddr,
    /// The UDP source port, which spreads flows over paths and receive queues.
    pub source_port: u16,
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The time to live.
    pub hop_limit: u8,
    /// The flow label, for IPv6.
    pub flow_label: u32,
}

/// The IP and UDP headers of a batch of datagrams, without options or extension headers.
///
/// Segmentation gives each datagram its own lengths, and counts the IPv4 identification up.
#[derive(Clone, Copy, Debug)]
pub enum Envelope {
    /// IPv4 and UDP.
    V4([u8; IPV4_SIZE + UDP_SIZE]),
    /// IPv6 and UDP.
    V6([u8; IPV6_SIZE + UDP_SIZE]),
}

impl Envelope {
    /// The headers for `flow`, or `None` if its addresses are of two families.
    pub fn new(flow: &Flow) -> Option<Self> {
        Self::to_port(flow, UDP_PORT)
    }

    /// Like [`Self::new`], for a protocol with another UDP port.
    pub fn to_port(flow: &Flow, port: u16) -> Option<Self> {
        let ports = ((u32::from(flow.source_port) << 16) | u32::from(port)).to_be_bytes();
        match (flow.source, flow.dest) {
            (IpAddr::V4(source), IpAddr::V4(dest)) => {
                let mut bytes = [0; IPV4_SIZE + UDP_SIZE];
                bytes[0] = IPV4_PLAIN;
                bytes[1] = flow.traffic_class;
                bytes[6] = DONT_FRAGMENT;
                bytes[8] = flow.hop_limit;
                bytes[9] = PROTOCOL_UDP;
                bytes[12..16].copy_from_slice(&source.octets());
                bytes[16..20].copy_from_slice(&dest.octets());
                bytes[20..24].copy_from_slice(&ports);
                Some(Self::V4(bytes))
            }
            (IpAddr::V6(source), IpAddr::V6(dest)) => {
                let word =
                    (6 << 28) | (u32::from(flow.traffic_class) << 20) | flow.flow_label & 0xfffff;
                let mut bytes = [0; IPV6_SIZE + UDP_SIZE];
                bytes[..4].copy_from_slice(&word.to_be_bytes());
                bytes[6] = PROTOCOL_UDP;
                bytes[7] = flow.hop_limit;
                bytes[8..24].copy_from_slice(&source.octets());
                bytes[24..40].copy_from_slice(&dest.octets());
                bytes[40..44].copy_from_slice(&ports);
                Some(Self::V6(bytes))
            }
            _ => None,
        }
    }

    /// The same headers with `id` as the first datagram's identification, if they are IPv4.
    #[inline]
    pub fn with_id(mut self, id: u16) -> Self {
        if let Self::V4(bytes) = &mut self {
            bytes[4..6].copy_from_slice(&id.to_be_bytes());
        }
        self
    }

    /// Takes the headers of a received batch.
    #[inline]
    pub fn parse(headers: &[u8]) -> Option<Self> {
        match *headers.first()? {
            IPV4_PLAIN => headers.try_into().ok().map(Self::V4),
            0x60..=0x6f => headers.try_into().ok().map(Self::V6),
            _ => None,
        }
    }

    /// The headers.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::V4(bytes) => bytes,
            Self::V6(bytes) => bytes,
        }
    }

    /// The source address.
    #[inline]
    pub fn source(&self) -> IpAddr {
        self.address(0)
    }

    /// The destination address.
    #[inline]
    pub fn dest(&self) -> IpAddr {
        self.address(1)
    }

    #[inline]
    fn address(&self, which: usize) -> IpAddr {
        fn field<const N: usize>(addresses: &[u8], which: usize) -> [u8; N] {
            let field = addresses.get(which * N..).and_then(<[u8]>::first_chunk);
            field.copied().unwrap_or([0; N])
        }
        match self {
            Self::V4(bytes) => Ipv4Addr::from(field::<4>(&bytes[12..], which)).into(),
            Self::V6(bytes) => Ipv6Addr::from(field::<16>(&bytes[8..], which)).into(),
        }
    }

    /// DSCP and ECN.
    #[inline]
    pub fn traffic_class(&self) -> u8 {
        match self {
            Self::V4(bytes) => bytes[1],
            Self::V6(bytes) => (bytes[0] << 4) | (bytes[1] >> 4),
        }
    }

    /// Whether a router marked the batch as having met congestion.
    #[inline]
    pub fn is_marked(&self) -> bool {
        self.traffic_class() & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED
    }

    /// The GRH area for a datagram with a UDP payload of `len` bytes.
    ///
    /// An IPv4 header stands in the last 20 bytes, where readers know it by its checksum.
    pub fn grh(&self, len: usize) -> [u8; GRH_SIZE] {
        let mut grh = [0; GRH_SIZE];
        match self {
            Self::V4(bytes) => {
                grh[20..].copy_from_slice(&bytes[..IPV4_SIZE]);
                grh[22..24].copy_from_slice(&length(IPV4_SIZE + UDP_SIZE + len));
                grh[30..32].fill(0);
                let words = grh.chunks_exact(2).filter_map(<[u8]>::first_chunk);
                let sum: u32 = words.map(|word| u32::from(u16::from_be_bytes(*word))).sum();
                let sum = (sum & 0xffff) + (sum >> 16);
                grh[30..32].copy_from_slice(&(!(sum + (sum >> 16)) as u16).to_be_bytes());
            }
            Self::V6(bytes) => {
                grh.copy_from_slice(&bytes[..IPV6_SIZE]);
                grh[4..6].copy_from_slice(&length(UDP_SIZE + len));
            }
        }
        grh
    }

    /// The identification of the first datagram, which only IPv4 has.
    #[inline]
    pub(super) fn id(&self) -> Option<u16> {
        match self {
            Self::V4(bytes) => Some(u16::from_be_bytes([bytes[4], bytes[5]])),
            Self::V6(_) => None,
        }
    }

    /// The headers of a datagram as the ICRC sees them, with ones where routers make changes.
    #[inline]
    pub(super) fn invariant(&self, len: usize) -> Self {
        let udp_len = length(UDP_SIZE + len);
        match *self {
            Self::V4(mut bytes) => {
                bytes[1] = 0xff;
                bytes[2..4].copy_from_slice(&length(IPV4_SIZE + UDP_SIZE + len));
                bytes[8] = 0xff;
                bytes[10..12].fill(0xff);
                bytes[24..26].copy_from_slice(&udp_len);
                bytes[26..].fill(0xff);
                Self::V4(bytes)
            }
            Self::V6(mut bytes) => {
                bytes[..4].copy_from_slice(&[0x6f, 0xff, 0xff, 0xff]);
                bytes[4..6].copy_from_slice(&udp_len);
                bytes[7] = 0xff;
                bytes[44..46].copy_from_slice(&udp_len);
                bytes[46..].fill(0xff);
                Self::V6(bytes)
            }
        }
    }
}

#[inline]
fn length(len: usize) -> [u8; 2] {
    (len as u16).to_be_bytes()
}
