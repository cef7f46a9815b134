//! The shortest network function: returns every frame to its sender.
#![forbid(unsafe_code)]

use ixy_nf::packet::Ethernet;
use ixy_nf::{Batch, Context, HandlerResult, cli, handler_fn};

fn echo(batch: &mut Batch, cx: &mut Context) -> HandlerResult {
    for mut frame in batch.iter_mut() {
        if let Ok(mut link) = Ethernet::parse(&mut frame[..]) {
            link.swap_addresses();
        }
    }
    cx.send(cx.port(), batch);
    Ok(())
}

fn main() -> std::process::ExitCode {
    cli::main(|args: cli::Args| args.watch(args.builder().open()?.start(|_| handler_fn(echo))?))
}
