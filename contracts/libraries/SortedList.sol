// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

/// @notice A doubly linked list of non-zero ids, ordered by a rank that the caller computes. Equal ranks go by id.
/// @dev Id 0 closes the ring: its next is the first entry and its previous the last. Links are packed four to a word,
/// so neighbouring ids share storage: | 32 bits previous | 32 bits next |
library SortedList {
    struct List {
        uint64[2 ** 32] links;
    }

    /// @notice Inserts `id`, searching from the lowest rank. Gas grows with the entries passed.
    function insertFromFront(List storage self, uint32 id, function(uint32) view returns (uint256) rankOf) internal {
        uint256 key = rankOf(id) << 32 | id;
        uint32 successor = next(self, 0);
        while (successor != 0 && rankOf(successor) << 32 | successor < key) successor = next(self, successor);
        link(self, previous(self, successor), id, successor);
    }

    /// @notice Inserts `id`, searching from the highest rank.
    function insertFromBack(List storage self, uint32 id, function(uint32) view returns (uint256) rankOf) internal {
        uint256 key = rankOf(id) << 32 | id;
        uint32 predecessor = previous(self, 0);
        while (predecessor != 0 && rankOf(predecessor) << 32 | predecessor > key) {
            predecessor = previous(self, predecessor);
        }
        link(self, predecessor, id, next(self, predecessor));
    }

    function append(List storage self, uint32 id) internal {
        link(self, previous(self, 0), id, 0);
    }

    /// @dev `id` must be in the list. Its own links stay, so a walk can go on from it and its word stays cheap.
    function remove(List storage self, uint32 id) internal {
        join(self, previous(self, id), next(self, id));
    }

    /// @notice The entry after `id`, the first for 0, and 0 at the end.
    function next(List storage self, uint32 id) internal view returns (uint32) {
        return uint32(self.links[id]);
    }

    /// @notice The entry before `id`, the last for 0, and 0 at the start.
    function previous(List storage self, uint32 id) internal view returns (uint32) {
        return uint32(self.links[id] >> 32);
    }

    function link(List storage self, uint32 predecessor, uint32 id, uint32 successor) private {
        join(self, predecessor, id);
        join(self, id, successor);
    }

    function join(List storage self, uint32 left, uint32 right) private {
        self.links[left] = uint64(previous(self, left)) << 32 | right;
        self.links[right] = uint64(left) << 32 | next(self, right);
    }
}
