// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Bucket} from "../libraries/DemandWindow.sol";
import {Terms} from "../libraries/Fees.sol";
import {ScalingPolicy} from "../libraries/ScalingPolicy.sol";
import {IFunds} from "./IFunds.sol";

/// @dev The low bits of a chunk's id, which hold its index in the job.
uint256 constant CHUNK_BITS = 40;

/// @title One pool's requests: escrow, two lanes, claims, deliveries and refunds.
/// @notice A *ticket* is what a lease claims: an interactive request, or one chunk of a batch job. Requests are
/// numbered from 1; a chunk's id is `job << 40 | index of the chunk`. No id is ever used twice.
///
/// Safety: every input ends once, and its fee is split between the payer, the provider and the treasury. No role can
/// move escrow. Liveness: answers need a keeper and a monitor, but a refund needs only `expire` or `closeJob`.
/// OpenZeppelin's `multicall` lets a keeper serve all its leases in one transaction; it takes no native coin.
/// Nothing here proves that an answer came from the right model.
interface IRequestQueue is IFunds {
    enum Outcome {
        Delivered,
        Refused, // The model would not take the input.
        Unavailable, // The input's body could not be fetched.
        Expired, // The deadline passed, or the job was cancelled.
        Abandoned // Too many claims lapsed.
    }

    /// @notice What the pool takes in.
    struct Intake {
        uint24 maxUnits; // Per input.
        uint16 maxWaiting; // Interactive backlog limit.
        uint24 requestLifetime; // Seconds from an interactive request to its deadline. Longer than a cold start.
        uint16 maxJobs; // Batch backlog limit: jobs with unclaimed input.
        uint8 chunkSize; // Inputs per chunk.
        uint24 minJobLifetime;
        uint24 maxJobLifetime;
    }

    /// @notice How leases share out the work. The three counts of slots are multiplied by `holdMultiple`.
    struct Serving {
        uint16 reservedSlots; // Batch is granted only while more than this many slots are free.
        uint16 batchQuota; // The most slots that batch may hold on a lease; 0 is no quota.
        uint8 interactiveWeight;
        uint8 batchWeight; // 0 is strict priority.
        uint8 holdMultiple; // Claims that a lease may hold per slot, so that it is not idle between blocks.
        uint8 maxRetries; // After the first claim.
        uint16 claimSeconds; // A claim's time limit.
        uint16 secondsPerThousandUnits; // Added to that for a chunk, or a request of over 4,096 units.
    }

    /// @notice A paid request. A chunk reads as one too, taken from its job.
    struct Request {
        address payer;
        uint32 deadline; // The last second at which it can be claimed.
        uint24 units; // Per input: an allowance of prompt plus completion tokens.
        uint16 termsId;
        uint8 inputs;
        bool isInline;
        bool open;
    }

    struct Claim {
        uint80 id; // The ticket's, or 0 if it was never claimed.
        uint32 lease; // 0 while no lease holds the ticket.
        uint32 expiry; // The last second before the claim can be lapsed.
        uint8 attempts;
        uint32 retryPosition; // From 1, while the ticket waits for another attempt.
    }

    struct Job {
        address payer;
        uint32 deadline;
        uint24 units;
        uint16 termsId;
        uint8 chunkSize;
        uint24 inputs;
        uint24 unclaimed; // Inputs still in the lane.
        uint24 served;
        uint24 refunded;
        bytes32 inputRoot;
    }

    struct Grant {
        uint256 id;
        uint256 expiry;
    }

    struct Delivery {
        uint256 id;
        Outcome outcome; // Delivered, Refused or Unavailable.
        uint8 served; // Inputs answered; not 0 exactly when delivered. The others are refunded.
        bytes32 output; // A commitment to the answer, or the Merkle root of a chunk's.
    }

    /// @notice The claims that one lease holds.
    struct Holding {
        address provider;
        uint16 interactive;
        uint16 batch;
        uint32 struckAt; // When one last lapsed.
        uint16 credit; // See `SlotPolicy`.
    }

    struct Backlog {
        Bucket interactiveBucket; // The newest demand, which the scaler has yet to archive.
        Bucket batchBucket;
        uint256 waiting; // Live interactive requests that no lease holds.
        uint256 waitingChunks; // Live chunks that await another attempt.
        ScalingPolicy.Due[] jobs; // Jobs with unclaimed input, oldest first, whether or not their deadline has passed.
    }

    event Submitted(uint256 indexed id, address indexed payer, bytes32 input, uint256 units, uint256 deadline);
    event InputPublished(uint256 indexed id, bytes prompt, uint256 callbackGas);
    event JobSubmitted(
        uint256 indexed job,
        address indexed payer,
        bytes32 inputRoot,
        uint256 inputs,
        uint256 units,
        uint256 chunkSize,
        uint256 deadline
    );
    /// @notice The job left the lane before its last `refundedInputs` inputs were claimed.
    event JobClosed(uint256 indexed job, uint256 refundedInputs, uint256 refund);
    event Claimed(uint256 indexed lease, Grant[] grants);
    event Lapsed(uint256 indexed id, uint256 indexed lease);
    /// @param lease The lease that ended the ticket, or 0.
    event Ended(uint256 indexed id, uint256 lease, Outcome outcome, bytes32 output);
    /// @notice Follows `Ended` when any input went unserved.
    event Refunded(uint256 indexed id, address indexed payer, uint256 inputs, uint256 refund);
    /// @notice The delivery was malformed, or the lease did not hold the ticket.
    event DeliverySkipped(uint256 indexed id, uint256 indexed lease);
    event AnswerPublished(uint256 indexed id, bytes answer);
    event CallbackFailed(uint256 indexed id);
    /// @notice Of an inline request's prepaid gas, `change` went back to its payer and the rest to whoever ended it.
    event GasSettled(uint256 indexed id, uint256 change);
    event Deposited(address indexed account, uint256 amount);
    event DemandReported(address indexed gateway, uint256 requests, uint256 units);
    event TermsSet(uint256 indexed termsId, Terms terms, uint256 pricePerMillionGas);
    event IntakeSet(Intake intake);
    event ServingSet(Serving serving);
    event PausedSet(bool paused);

    error Paused();
    error LaneFull(uint256 limit);
    error FeeAboveLimit(uint256 fee, uint256 maxFee);
    error NotKeeper(uint256 lease, address caller);
    /// @notice The lease is not active, has expired, or let a claim lapse since it was last attested.
    error LeaseCannotClaim(uint256 lease);
    error NotDeliverable(uint256 id);
    error JobNotClosable(uint256 job);
    error NotAllocator();
    error NotRegistry();
    /// @notice The transaction has too little gas left to give a callback all that it prepaid.
    error CallbackGasShort(uint256 id);

    // Clients

    /// @notice Adds to `account`'s prepaid balance, from which its fees are taken. Refunds land there too.
    function deposit(address account, uint256 amount) external payable;

    /// @notice Escrows the fee for one interactive request whose body stays off chain.
    /// @param input A salted commitment to the body.
    /// @param maxFee Reverts if prices have risen past this.
    function submit(bytes32 input, uint256 units, uint256 maxFee) external payable returns (uint256 id);

    /// @notice Like `submit`, but publishes a plain-text prompt of up to 16,384 bytes, and later its answer.
    /// @param callbackGas Gas for the caller's `IInferenceCallback`, up to 1,000,000; 0 for no callback.
    /// The price of what it leaves unused goes back to the caller's balance.
    function submitInline(bytes calldata prompt, uint256 units, uint256 callbackGas, uint256 maxFee)
        external
        payable
        returns (uint256 id);

    /// @notice Escrows the fee for a batch job of up to 100,000 inputs, each with an allowance of `units`.
    /// @param inputRoot The Merkle root of the inputs' commitments; see `JobProofs`.
    /// @param lifetime Seconds until its deadline.
    function submitJob(bytes32 inputRoot, uint256 inputs, uint256 units, uint256 lifetime, uint256 maxFee)
        external
        payable
        returns (uint256 job);

    /// @notice Refunds a job's unclaimed inputs. Its payer may call this at any time, and anyone after its deadline.
    /// Chunks that leases hold can still be delivered, but are not tried again.
    function closeJob(uint32 job) external;

    /// @notice Lapses each claim that is past its time limit or whose lease has ended, and refunds each unheld ticket
    /// that is past its deadline or out of retries. Open to anyone; ids that are not due are passed over.
    /// @return changed How many tickets were lapsed or refunded.
    function expire(uint256[] calldata ids) external returns (uint256 changed);

    // Keepers

    /// @notice Claims up to `most` tickets, of which up to `mostChunks` are batch, in the order that the pool sets.
    function claim(uint32 lease, uint256 most, uint256 mostChunks) external returns (Grant[] memory);

    /// @notice Ends tickets that the lease holds and credits its provider. A stale item is skipped.
    function deliver(uint32 lease, Delivery[] calldata deliveries) external;

    /// @notice `deliver`, then `claim`. A lease that may not claim still delivers.
    function deliverAndClaim(uint32 lease, Delivery[] calldata deliveries, uint256 most, uint256 mostChunks)
        external
        returns (Grant[] memory);

    /// @notice Ends an inline request, publishes its answer of up to 2,048 bytes and runs its callback.
    function deliverInline(uint32 lease, uint256 id, Outcome outcome, bytes calldata answer) external;

    // Roles

    /// @notice Gateway: adds fast-lane traffic to the interactive window.
    function reportDemand(uint24 requests, uint40 units) external;

    /// @notice Registry: tells the queue that the provider's keeper has changed.
    function forgetKeeper(address provider) external;

    /// @notice Allocator: takes all of `unsweptFees`.
    function sweepFees() external;

    /// @notice Admin: sets prices for later requests.
    /// @param pricePerMillionGas What an inline request prepays for its callback and its answer's publication.
    function setTerms(Terms calldata terms, uint96 pricePerMillionGas) external;

    /// @notice Admin: sets the limits for later requests.
    function setIntake(Intake calldata intake) external;

    /// @notice Admin: sets the rules for later claims.
    function setServing(Serving calldata serving) external;

    /// @notice Guardian: stops or resumes new requests. Nothing else stops.
    function setPaused(bool paused) external;

    // Views

    /// @notice The fee for `submit`.
    function quote(uint256 units) external view returns (uint256);

    /// @notice The fee for `submitInline`.
    function quoteInline(uint256 units, uint256 callbackGas) external view returns (uint256);

    /// @notice The fee for `submitJob`.
    function quoteJob(uint256 inputs, uint256 units) external view returns (uint256);

    /// @notice A ticket and its claim. Once it has ended, `open` is false and the rest may be gone.
    function getTicket(uint256 id) external view returns (Request memory, Claim memory);

    /// @notice A job and its progress.
    function getJob(uint32 job) external view returns (Job memory);

    /// @notice What a lease holds.
    function getHolding(uint32 lease) external view returns (Holding memory);

    /// @notice How many tickets a lease holds.
    function heldClaims(uint32 lease) external view returns (uint256);

    /// @notice The Merkle root that was delivered for a chunk, or 0. `JobProofs` checks an output against it.
    function outputRoot(uint256 chunk) external view returns (bytes32);

    /// @notice The work that waits, as the scaler reads it. Only the newest 32 retries of each lane are checked
    /// against their deadlines; any others count as live.
    function backlog() external view returns (Backlog memory);

    /// @notice The current prices.
    function getTerms() external view returns (Terms memory terms, uint256 pricePerMillionGas);

    /// @notice The current limits, and whether new requests are paused.
    function getIntake() external view returns (Intake memory intake, bool paused);

    /// @notice The current rules for claims.
    function getServing() external view returns (Serving memory);

    /// @notice The treasury's share of fees that the allocator has yet to take.
    function unsweptFees() external view returns (uint256);
}
