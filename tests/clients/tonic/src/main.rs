//! `tonic-call ADDRESS FILE...` sends each file as a `ProveRequest`, and writes the answer to `FILE.answer`.

use std::{env, fs};

use hyper_util::rt::TokioIo;
use prost::bytes::{Buf, BufMut};
use tokio::net::UnixStream;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Endpoint;
use tonic::{Request, Status};

/// Messages as bytes.
struct Raw;

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(from.copy_to_bytes(from.remaining()).into()))
    }
}

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let address = env::args().nth(1).ok_or("no address")?;
        let channel = match address.strip_prefix("unix://").map(str::to_owned) {
            Some(path) => {
                let connect = move |_| {
                    let path = path.clone();
                    async { UnixStream::connect(path).await.map(TokioIo::new) }
                };
                Endpoint::from_static("http://localhost").connect_with_connector(tower::service_fn(connect)).await?
            }
            None => Endpoint::from_shared(format!("http://{address}"))?.connect().await?,
        };
        let mut client = tonic::client::Grpc::new(channel);
        for file in env::args().skip(2) {
            client.ready().await?;
            let answer =
                client.unary(Request::new(fs::read(&file)?), "/cuzk.v1.ProvingEngine/Prove".parse()?, Raw).await?;
            fs::write(format!("{file}.answer"), answer.into_inner())?;
        }
        Ok(())
    })
}
