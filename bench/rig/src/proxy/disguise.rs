//! What the proxy says when it poses as a pooler: a process id of its own, and a goodbye that no backend sent.

/// The type and length of BackendKeyData, which the process id follows.
const KEY_DATA: &[u8] = b"K\0\0\0\x0c";
/// Real process ids are far below this bit of their first byte. Flipping it twice gives the real one back.
const INVENTED: u8 = 0x40;

/// Replaces the process id in the server's greeting, and says whether these bytes held it. The server sends the end
/// of its greeting in one write, so the message does not span two reads.
pub(super) fn invent_pid(reply: &mut [u8]) -> bool {
    let start = reply.windows(KEY_DATA.len() + 1).position(|window| window.starts_with(KEY_DATA));
    start.inspect(|start| reply[start + KEY_DATA.len()] ^= INVENTED).is_some()
}

/// Puts the real process id back in a CancelRequest, where it follows the length and the code.
pub(super) fn restore_pid(cancel_request: &mut [u8]) {
    if let Some(byte) = cancel_request.get_mut(8) {
        *byte ^= INVENTED;
    }
}

/// The ErrorResponse with which a backend announces a shutdown. From a backend it means a rollback, and from a
/// pooler it does not.
pub(super) fn goodbye() -> Vec<u8> {
    let fields = b"SFATAL\0VFATAL\0C57P01\0Mterminating connection due to administrator command\0\0";
    [b"E", &(4 + fields.len() as u32).to_be_bytes()[..], fields].concat()
}
