// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice Doubly linked lists of ids, in the order of arrival or of a rank that the caller computes.
/// @dev Each list is a ring through its `head`, an id that no entry has: the head's next is the first entry and its
/// previous the last. Several lists can share the links, so an entry moves between them without fresh storage.
library SortedList {
    struct Links {
        // An id's previous, then its next. Four neighbouring ids share a word.
        uint32[2 ** 33] ids;
    }

    /// @notice Starts an empty list. The one with head 0 needs no such call.
    function create(Links storage self, uint32 head) internal {
        join(self, head, head);
    }

    /// @notice Inserts `id` by rank, and among equal ranks by id. Gas grows with the higher entries that it passes.
    function insert(Links storage self, uint32 head, uint32 id, function(uint32) view returns (uint256) rankOf)
        internal
    {
        uint256 key = rankOf(id) << 32 | id;
        uint32 successor = head;
        uint32 predecessor = previous(self, head);
        while (predecessor != head && rankOf(predecessor) << 32 | predecessor > key) {
            (successor, predecessor) = (predecessor, previous(self, predecessor));
        }
        join(self, predecessor, id);
        join(self, id, successor);
    }

    function append(Links storage self, uint32 head, uint32 id) internal {
        join(self, previous(self, head), id);
        join(self, id, head);
    }

    /// @dev `id` must be in a list. Its own links stay, so a walk can go on from it.
    function remove(Links storage self, uint32 id) internal {
        join(self, previous(self, id), next(self, id));
    }

    /// @notice Moves the neighbours from `first` to `last` out of their list, to the end of another.
    function move(Links storage self, uint32 first, uint32 last, uint32 head) internal {
        join(self, previous(self, first), next(self, last));
        join(self, previous(self, head), first);
        join(self, last, head);
    }

    function next(Links storage self, uint32 id) internal view returns (uint32) {
        return self.ids[uint256(id) << 1 | 1];
    }

    function previous(Links storage self, uint32 id) internal view returns (uint32) {
        return self.ids[uint256(id) << 1];
    }

    function join(Links storage self, uint32 left, uint32 right) private {
        self.ids[uint256(left) << 1 | 1] = right;
        self.ids[uint256(right) << 1] = left;
    }
}
