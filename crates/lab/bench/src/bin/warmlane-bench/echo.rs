//! The floor: a tonic server that only hands each message back.
//!
//! It has Warmlane's allocator, HTTP/2 settings and messages, whose bodies are not copied out of
//! the buffer. Its socket and its runtime are as tonic and tokio make them, without Warmlane's batching.
//! It spawns no task and has no channel. Its runtime is single-threaded, which batches
//! writes: on the multi-thread one it costs three times as much.

use std::net::SocketAddr;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::Map;
use tokio::net::TcpListener;
use tonic::{Status, Streaming};
use warmlane_proto::body_mutation::Mutation;
use warmlane_proto::external_processor_server::{ExternalProcessor, ExternalProcessorServer};
use warmlane_proto::processing_request::Request;
use warmlane_proto::processing_response::Response;
use warmlane_proto::{
    BodyMutation, BodyResponse, CommonResponse, HeadersResponse, HttpBody, ProcessingRequest,
    ProcessingResponse, StreamedBodyResponse, TrailersResponse,
};

pub(crate) fn serve(address: SocketAddr) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let incoming = warmlane_ext_proc::incoming(TcpListener::bind(address).await?);
        let mut server = warmlane_ext_proc::transport();
        Ok(server
            .add_service(ExternalProcessorServer::new(Echo))
            .serve_with_incoming(incoming)
            .await?)
    })
}

struct Echo;

type Reply = fn(Result<ProcessingRequest, Status>) -> Result<ProcessingResponse, Status>;

#[tonic::async_trait]
impl ExternalProcessor for Echo {
    type ProcessStream = Map<Streaming<ProcessingRequest>, Reply>;

    async fn process(
        &self,
        request: tonic::Request<Streaming<ProcessingRequest>>,
    ) -> Result<tonic::Response<Self::ProcessStream>, Status> {
        let reply: Reply = |message| {
            let response = message?.request.map(|request| match request {
                Request::RequestHeaders(_) => Response::RequestHeaders(HeadersResponse::default()),
                Request::RequestBody(body) => Response::RequestBody(hand_back(body)),
                Request::RequestTrailers(_) => {
                    Response::RequestTrailers(TrailersResponse::default())
                }
                Request::ResponseHeaders(_) => {
                    Response::ResponseHeaders(HeadersResponse::default())
                }
                Request::ResponseBody(body) => Response::ResponseBody(hand_back(body)),
                Request::ResponseTrailers(_) => {
                    Response::ResponseTrailers(TrailersResponse::default())
                }
            });
            Ok(ProcessingResponse { response, dynamic_metadata: None })
        };
        Ok(tonic::Response::new(request.into_inner().map(reply)))
    }
}

fn hand_back(HttpBody { body, end_of_stream }: HttpBody) -> BodyResponse {
    let mutation = Some(Mutation::StreamedResponse(StreamedBodyResponse { body, end_of_stream }));
    BodyResponse {
        response: Some(CommonResponse {
            body_mutation: Some(BodyMutation { mutation }),
            ..CommonResponse::default()
        }),
    }
}
