//! One HTTP connection that is kept open, for clients whose own cost must not count in a timing.

use anyhow::{Result, anyhow};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{Request, Response, body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub struct Connection(http1::SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// `None` if the server has hung up.
    pub async fn ready(mut self) -> Option<Self> {
        self.0.ready().await.ok().map(|()| self)
    }

    /// A body past the limit is given as empty.
    pub async fn exchange(&mut self, request: Request<Bytes>, limit: usize) -> Result<Response<Bytes>> {
        let (head, body) = self.0.send_request(request.map(Full::new)).await?.into_parts();
        match Limited::new(body, limit).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Ok(Response::from_parts(head, Bytes::new())),
            Err(error) => Err(anyhow!(error)),
        }
    }
}
