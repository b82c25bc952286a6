//! The order in which the members of a group run.

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::{
    algo::kosaraju_scc,
    graphmap::DiGraphMap,
    visit::{Dfs, Walker},
};

/// Up to this many members are waited for one by one, so that an outcome can name each that failed.
const WIDEST_WAIT: usize = 8;
/// Waiting one by one multiplies the waits. So above this many pairs, a barrier stands wherever it saves any.
const FEW_PAIRS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Node<'a> {
    Member(&'a str),
    /// Stands between many members and many others, which would otherwise need a wait for each pair.
    Barrier(usize),
}

#[derive(Debug, Default)]
pub struct Order<'a> {
    /// Barriers are numbered from 0.
    pub barriers: usize,
    /// Pairs of what waits, and what it waits for.
    pub waits: Vec<(Node<'a>, Node<'a>)>,
}

impl<'a> Order<'a> {
    /// Orders members, given pairs of a service and one that goes before it.
    ///
    /// A pair counts even through services outside the group. The members of a cycle have no order
    /// among themselves, so the result has no cycle. It grows with the members and the pairs, and
    /// never with their product.
    pub fn new(members: &[&'a str], pairs: &[(&'a str, &'a str)]) -> Self {
        let graph: DiGraphMap<&str, ()> = pairs.iter().copied().collect();
        let members: HashSet<&str> = members.iter().copied().collect();
        let widest = if pairs.len() <= FEW_PAIRS { WIDEST_WAIT } else { 1 };
        let mut order = Self::default();
        // For each service, what must have ended before something may rely on it.
        let mut stand_ins: HashMap<&str, BTreeSet<Node>> = HashMap::new();

        // Each cycle, or service that is in none, comes after all that goes before it.
        for cycle in kosaraju_scc(&graph) {
            let earlier = cycle.iter().flat_map(|&service| graph.neighbors(service));
            let mut awaited: BTreeSet<Node> =
                earlier.filter_map(|service| stand_ins.get(service)).flatten().copied().collect();
            let inside: BTreeSet<Node> = cycle
                .iter()
                .filter(|service| members.contains(*service))
                .map(|&service| Node::Member(service))
                .collect();
            // A single member waits for each once, which a barrier would not improve on.
            if inside.len() != 1 {
                awaited = order.narrowed(awaited, widest);
            }
            for &member in &inside {
                order.waits.extend(awaited.iter().map(|&node| (member, node)));
            }
            let stand_in = if inside.is_empty() { awaited } else { order.narrowed(inside, widest) };
            stand_ins.extend(cycle.into_iter().map(|service| (service, stand_in.clone())));
        }
        order
    }

    /// The nodes, or if they are many, a new barrier that waits for them.
    fn narrowed(&mut self, nodes: BTreeSet<Node<'a>>, widest: usize) -> BTreeSet<Node<'a>> {
        if nodes.len() <= widest {
            return nodes;
        }
        let barrier = Node::Barrier(self.barriers);
        self.barriers += 1;
        self.waits.extend(nodes.into_iter().map(|node| (barrier, node)));
        BTreeSet::from([barrier])
    }
}

/// Pairs that make these members go together: after all that any of them waits for, and before all that waits for any.
pub fn as_a_cycle<'a>(members: &[&'a str]) -> Vec<(&'a str, &'a str)> {
    members.iter().copied().zip(members.iter().copied().cycle().skip(1)).collect()
}

pub struct Dependencies<'a>(DiGraphMap<&'a str, ()>);

impl<'a> Dependencies<'a> {
    pub fn new(pairs: &[(&'a str, &'a str)]) -> Self {
        Self(pairs.iter().copied().collect())
    }

    /// Each of the members with those of them that go before it, and after all of those. A cycle has no order.
    pub fn among(&self, members: &[&'a str]) -> Vec<(&'a str, Vec<&'a str>)> {
        let reached_from = |member: &'a str| -> BTreeSet<&str> {
            let walk = self.0.contains_node(member).then(|| Dfs::new(&self.0, member).iter(&self.0));
            walk.into_iter().flatten().filter(|service| members.contains(service)).collect()
        };
        let reached: HashMap<_, _> = members.iter().map(|&member| (member, reached_from(member))).collect();
        let before =
            |member| reached[member].iter().copied().filter(|other| !reached[other].contains(member)).collect();
        let mut ordered: Vec<(&str, Vec<&str>)> = members.iter().map(|&member| (member, before(member))).collect();
        // A member has all that its dependencies have before them, and those too.
        ordered.sort_by_key(|(member, before)| (before.len(), *member));
        ordered
    }
}

/// The members in a row, each after all that go before it, for a group that must be sent in parts.
pub fn in_a_row<'a>(members: &[&'a str], pairs: &[(&'a str, &'a str)]) -> Vec<&'a str> {
    let mut graph: DiGraphMap<&str, ()> = pairs.iter().copied().collect();
    for &member in members {
        graph.add_node(member);
    }
    let members: HashSet<&str> = members.iter().copied().collect();
    kosaraju_scc(&graph).into_iter().flatten().filter(|service| members.contains(service)).collect()
}

#[cfg(test)]
mod tests {
    use petgraph::algo::{has_path_connecting, is_cyclic_directed};
    use proptest::prelude::*;

    use super::{Node::Member, *};

    fn names(prefix: &str, count: usize) -> Vec<String> {
        (0..count).map(|number| format!("{prefix}{number}")).collect()
    }

    #[test]
    fn a_cycle_goes_together_after_what_it_needs() {
        let edges = [("a", "b"), ("b", "a"), ("b", "outside"), ("outside", "db"), ("web", "a")];
        let order = Order::new(&["a", "b", "db", "web", "alone"], &edges);
        let expected = [("a", "db"), ("b", "db"), ("web", "a"), ("web", "b")];
        assert_eq!(order.waits, expected.map(|(later, earlier)| (Member(later), Member(earlier))));
    }

    #[test]
    fn a_row_has_each_member_after_what_it_needs() {
        let mut row =
            in_a_row(&["web", "alone", "db", "api"], &[("web", "api"), ("api", "outside"), ("outside", "db")]);
        assert_eq!(row.len(), 4);
        row.retain(|service| *service != "alone");
        assert_eq!(row, ["db", "api", "web"]);
    }

    #[test]
    fn many_that_wait_for_many_share_a_barrier() {
        let (upper, lower) = (names("upper", 100), names("lower", 100));
        let members = Vec::from_iter(upper.iter().chain(&lower).map(String::as_str));

        let mut through_one = Vec::from_iter(upper.iter().map(|service| (&**service, "outside")));
        through_one.extend(lower.iter().map(|service| ("outside", &**service)));
        let order = Order::new(&members, &through_one);
        assert_eq!((order.barriers, order.waits.len()), (1, 200));

        let mut two_cycles = vec![("upper0", "lower0")];
        for ring in [&upper, &lower] {
            two_cycles.extend((0..100).map(|at| (&*ring[at], &*ring[(at + 1) % 100])));
        }
        assert_eq!(Order::new(&members, &two_cycles).waits.len(), 300);
    }

    #[test]
    fn a_large_order_has_no_more_waits_than_pairs() {
        let (upper, outside, lower) = (names("upper", 200), names("outside", 9), names("lower", 72));
        let members = Vec::from_iter(upper.iter().chain(&lower).map(String::as_str));
        let mut pairs = Vec::from_iter(lower.iter().zip(outside.iter().cycle()).map(|(below, via)| (&**via, &**below)));
        pairs.extend(upper.iter().flat_map(|above| outside.iter().map(move |via| (&**above, &**via))));
        assert_eq!(Order::new(&members, &pairs).waits.len(), pairs.len());
    }

    const SERVICES: usize = 30;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn one_way_dependencies_are_ordered_and_nothing_else(
            members in prop::sample::subsequence(Vec::from_iter(0..SERVICES), 0..SERVICES),
            random_edges in prop::collection::vec((0..SERVICES, 0..SERVICES), 0..30),
            fan in prop::collection::vec((0..2_usize, 0..SERVICES), 0..40),
        ) {
            let names = names("s", SERVICES);
            let members = Vec::from_iter(members.iter().map(|&at| &*names[at]));
            let edges = Vec::from_iter(random_edges.iter().chain(&fan).map(|&(from, to)| (&*names[from], &*names[to])));
            let mut needs: DiGraphMap<&str, ()> = edges.iter().copied().collect();
            let mut order: DiGraphMap<Node, ()> = Order::new(&members, &edges).waits.into_iter().collect();
            for &member in &members {
                needs.add_node(member);
                order.add_node(Member(member));
            }

            prop_assert!(!is_cyclic_directed(&order));
            for (&a, &b) in members.iter().flat_map(|a| members.iter().map(move |b| (a, b))).filter(|(a, b)| a != b) {
                let one_way = has_path_connecting(&needs, a, b, None) && !has_path_connecting(&needs, b, a, None);
                prop_assert_eq!(has_path_connecting(&order, Member(a), Member(b), None), one_way);
            }
        }
    }
}
