// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {MerkleProof} from "@openzeppelin/contracts/utils/cryptography/MerkleProof.sol";
import {CHUNK_BITS, IRequestQueue} from "./interfaces/IRequestQueue.sol";

/// @title Checks one input or output of a batch job against the Merkle roots that its queue holds.
/// @notice Has no state, so one copy serves every pool. A leaf is `keccak256(keccak256(abi.encode(index, commitment)))`,
/// and pairs are hashed in sorted order.
contract JobProofs {
    /// @notice Whether `commitment` is input number `index` of the job.
    function verifyInput(IRequestQueue queue, uint32 job, uint256 index, bytes32 commitment, bytes32[] calldata proof)
        external
        view
        returns (bool)
    {
        IRequestQueue.Job memory record = queue.getJob(job);
        return index < record.inputs && _proves(record.inputRoot, index, commitment, proof);
    }

    /// @notice Whether `commitment` was delivered for input number `index`. Each chunk has a tree of its own.
    function verifyOutput(IRequestQueue queue, uint32 job, uint256 index, bytes32 commitment, bytes32[] calldata proof)
        external
        view
        returns (bool)
    {
        IRequestQueue.Job memory record = queue.getJob(job);
        if (index >= record.inputs) return false;
        return
            _proves(queue.outputRoot(uint256(job) << CHUNK_BITS | index / record.chunkSize), index, commitment, proof);
    }

    function _proves(bytes32 root, uint256 index, bytes32 commitment, bytes32[] calldata proof)
        private
        pure
        returns (bool)
    {
        bytes32 leaf = keccak256(bytes.concat(keccak256(abi.encode(index, commitment))));
        return MerkleProof.verifyCalldata(proof, root, leaf);
    }
}
