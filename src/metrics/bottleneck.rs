//! What limits the reading of a broker's backlog.

use crate::named::named;

named! {
    /// What holds back the reading of one broker.
    Bottleneck {
        /// The workers have records in hand, and no more are asked for until they have handled those.
        Handler = "handler",
        /// Replies spend their time on the network.
        Link = "link",
        /// The broker takes its time to answer, or its quota is used up.
        Broker = "broker",
    }
}
