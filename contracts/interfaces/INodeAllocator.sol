// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {Purse} from "../libraries/Rent.sol";
import {ScalingPolicy} from "../libraries/ScalingPolicy.sol";
import {IFunds} from "./IFunds.sol";
import {IRequestQueue} from "./IRequestQueue.sol";

/// @title One pool's fleet and treasury: opens, renews and releases leases, and pays their rent.
/// @notice Safety: a lease runs only on rent reserved beforehand, out of fees earned and the budget released so far.
/// No role can take reserved rent or a provider's earnings. Liveness: someone must call `rebalance`, and a monitor
/// must attest. Without a monitor every lease expires, and spending stops.
interface INodeAllocator is IFunds {
    enum State {
        None,
        Starting,
        Active,
        Draining,
        Released,
        Failed
    }

    /// @notice Why a lease ended.
    enum Reason {
        Cancelled, // It had not started when the admin changed the scaling settings, and was no longer wanted.
        Drained,
        Expired,
        MissedStart,
        Declined,
        Unhealthy
    }

    struct Leasing {
        uint80 maxPricePerHour; // Per node.
        uint24 maxMinSeconds; // The longest minimum term that the pool accepts.
        uint16 startSeconds; // A lease must be attested within this long.
        uint16 paidStartSeconds; // The cap on start-up rent.
        uint16 termSeconds; // How far ahead each attestation moves the expiry.
        uint16 drainSeconds; // Left to a draining lease for fast-lane requests, which the chain can't see.
        uint8 maxStrikes; // Failed health checks in a row that end a lease.
        uint8 maxChanges; // Leases opened or drained per `rebalance`.
    }

    struct Budget {
        uint96 perDay;
        uint96 cap; // The bucket's size, and so the most that can be spent in a burst.
    }

    struct Lease {
        State state;
        uint8 strikes;
        bool usedFees; // Whether unearned rent goes back to fees rather than to the budget.
        uint16 slots;
        uint80 pricePerHour;
        uint32 expiry; // Its last second; while starting, the start deadline.
        uint32 attestedAt;
        uint32 billedFrom; // The first attestation, less the start-up time that is paid.
        uint32 reservedSeconds; // Once it has ended, those that it earned.
        uint32 offer;
        uint32 openedAt;
        uint32 paidStartSeconds; // The cap; once attested, the start-up time that is paid.
        uint32 minSeconds;
        uint32 paidSeconds;
        uint32 drainedAt;
    }

    struct Census {
        uint16 starting;
        uint16 active;
        uint16 draining;
        uint32 slots; // Of starting and active leases.
        uint32 lastLease;
    }

    event ScaleSignal(ScalingPolicy.Decision decision, Census fleet);
    event LeaseOpened(uint256 indexed lease, uint256 indexed offer, uint256 pricePerHour, uint256 slots);
    event LeaseActivated(uint256 indexed lease);
    event LeaseDraining(uint256 indexed lease);
    event LeaseEnded(uint256 indexed lease, State state, Reason reason);
    /// @notice What a monitor reported. Leases that had ended or expired were passed over.
    event Attested(address indexed monitor, uint32[] healthy, uint32[] unhealthy);
    event RentPaid(uint256 indexed lease, address indexed provider, uint256 amount);
    event ServicePaid(address indexed payer, uint32[] leases, uint96[] amounts);
    event TreasuryFunded(address indexed from, uint256 amount);
    event TreasuryWithdrawn(address indexed to, uint256 amount);
    event FeesCollected(uint256 amount);
    event BudgetSet(Budget budget);
    event LeasingSet(Leasing leasing);
    event PausedSet(bool paused);

    error NotKeeper(uint256 lease, address caller);
    error LeaseNotOpen(uint256 lease);
    error NotQueue();

    // Anyone

    /// @notice Ends overdue leases, then moves the fleet towards the policy's target. The caller makes no difference.
    /// One call ends up to 16 overdue leases, opens or sheds up to `maxChanges`, and drains up to one that
    /// `reservedSlots` has outgrown. It ends fewer if their offers rank behind hundreds that can't be taken.
    /// @return changes Leases opened, drained or ended. Call again until it is 0.
    function rebalance() external returns (uint256 changes);

    /// @notice Ends each lease that has expired, missed its start, or finished draining. Others are passed over.
    /// A lease's own keeper need not wait out `drainSeconds`. Like `rebalance`, it may stop early.
    /// @return changes Leases ended. Call again until it is 0.
    function release(uint32[] calldata leases) external returns (uint256 changes);

    /// @notice Credits each open lease's provider with its rent up to the last attestation. Ending a lease pays the rest.
    function collectRent(uint32[] calldata leases) external;

    /// @notice Moves the treasury's share of fees here from the queue. `rebalance` and `attest` do this
    /// themselves whenever they need the money.
    function collectFees() external;

    /// @notice Gives money to the treasury, to be spent as the budget allows. Only the admin can take it out.
    function fund(uint128 amount) external payable;

    /// @notice Pays fast-lane fees, split between each lease's provider and the treasury like any other fee.
    function payForService(uint32[] calldata leases, uint96[] calldata amounts) external payable;

    // Keepers

    /// @notice Gives up a lease that the provider can't serve. It forfeits its minimum term, and the offer cools down.
    function decline(uint32 lease) external;

    // Roles

    /// @notice Monitor: activates or renews the healthy leases, and gives the unhealthy ones a strike.
    /// A lease whose renewal the treasury can't pay starts to drain on the rent that it has left.
    function attest(uint32[] calldata healthy, uint32[] calldata unhealthy) external;

    /// @notice Admin: takes money that no lease has reserved, the deposit before the fees.
    function withdrawTreasury(address to, uint128 amount) external;

    /// @notice Admin: sets the budget from now on.
    function setBudget(Budget calldata budget) external;

    /// @notice Admin: sets the rules for leases. An open lease keeps its price, minimum term and expiry.
    function setLeasing(Leasing calldata leasing) external;

    /// @notice Guardian: stops or resumes the opening of leases. Nothing else stops.
    function setPaused(bool paused) external;

    // Views

    /// @notice The request rate, load level, target and fleet at this moment. The shortfall's cause is whatever
    /// would stop the next lease from opening; a pause counts as a ceiling.
    function signal() external view returns (ScalingPolicy.Decision memory decision, Census memory fleet);

    /// @notice A lease, open or ended.
    function getLease(uint32 lease) external view returns (Lease memory);

    /// @notice Every starting, active and draining lease.
    function openLeases() external view returns (uint32[] memory ids, Lease[] memory leases);

    /// @notice The lease's provider, or address 0 if there is no such lease.
    function providerOf(uint32 lease) external view returns (address);

    /// @notice What the queue needs to know of a lease.
    /// @return slots 0 unless the lease is active and has not expired.
    /// @return attestedAt When it was last found healthy.
    /// @return live Whether it is open and has not expired.
    function standing(uint32 lease) external view returns (uint256 slots, uint256 attestedAt, bool live);

    /// @notice The treasury's unreserved money, with the fees that wait in the queue, and its budget.
    function treasury() external view returns (Purse memory purse, Budget memory budget);

    /// @notice The pool's queue.
    function queue() external view returns (IRequestQueue);

    /// @notice The current settings.
    function getSettings() external view returns (Leasing memory leasing, bool paused);
}
