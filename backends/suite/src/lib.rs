//! The behaviour tests that every kinstore backend passes.
//!
//! A backend's test crate implements [`Site`] and calls [`tests!`]:
//!
//! ```no_run
//! # use std::sync::Arc;
//! # use kinstore_core::backend::Backend;
//! struct Scratch;
//!
//! #[async_trait::async_trait]
//! impl kinstore_suite::Site for Scratch {
//!     async fn connect(&self) -> kinstore::Result<Arc<dyn Backend>> {
//!         # let backend = Arc::new(kinstore_local::LocalBackend::memory(&Default::default())?);
//!         Ok(backend)
//!     }
//! }
//!
//! kinstore_suite::tests!(Scratch);
//! ```

#![allow(clippy::unwrap_used, reason = "these are tests, kept in a library")]

#[doc(hidden)]
pub mod fixture;
mod fleet;
mod metered;
mod models;
mod naive;
mod site;

// The modules of tests. `suite!` does not declare them, since rustfmt would not find them there.
#[doc(hidden)]
pub mod aggregates;
#[doc(hidden)]
pub mod batches;
#[doc(hidden)]
pub mod builds;
#[doc(hidden)]
pub mod checks;
#[doc(hidden)]
pub mod cleanup;
#[doc(hidden)]
pub mod conformance;
#[doc(hidden)]
pub mod copies;
#[doc(hidden)]
pub mod deploys;
#[doc(hidden)]
pub mod entities;
#[doc(hidden)]
pub mod errors;
#[doc(hidden)]
pub mod filtering;
#[doc(hidden)]
pub mod histories;
#[doc(hidden)]
pub mod indexes;
#[doc(hidden)]
pub mod lifetimes;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod migrations;
#[doc(hidden)]
pub mod modelling;
#[doc(hidden)]
pub mod ndb;
#[doc(hidden)]
pub mod observing;
#[doc(hidden)]
pub mod optional_filters;
#[doc(hidden)]
pub mod paging;
#[doc(hidden)]
pub mod pruning;
#[doc(hidden)]
pub mod queries;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod references;
#[doc(hidden)]
pub mod rewrites;
#[doc(hidden)]
pub mod search;
#[doc(hidden)]
pub mod subscriptions;
#[doc(hidden)]
pub mod transactions;
#[doc(hidden)]
pub mod types;
#[doc(hidden)]
pub mod unique;
#[doc(hidden)]
pub mod untyped;
#[doc(hidden)]
pub mod versions;
#[doc(hidden)]
pub mod waiting;
#[doc(hidden)]
pub mod watches;

pub use crate::site::{Outcome, Site, run};

/// Defines the macro `tests!`, which makes a `#[test]` of each function listed below.
macro_rules! suite {
    ($($module:ident: $($test:ident)*;)*) => {
        /// Defines every test of the suite. The expression makes a new, empty [`Site`] for each.
        #[macro_export]
        macro_rules! tests {
            ($site:expr) => {
                $($(
                    #[test]
                    fn $test() {
                        $crate::run(&$site, $crate::$module::$test);
                    }
                )*)*
            };
        }
    };
}

suite! {
    untyped:
        each_untyped_write_has_its_own_outcome
        a_query_can_be_made_at_run_time
        untyped_writes_keep_their_order_beside_a_rival
        a_refusal_does_not_spoil_a_transaction_when_another_kind_appears
        an_owned_transaction_commits_conflicts_or_rolls_back
        a_forgotten_transaction_ends_at_its_deadline
        versions_rise_with_each_write
        a_batch_has_a_cursor_for_each_result
        reserved_ids_are_not_allocated
        metadata_kinds_describe_the_store;
    entities:
        every_type_reads_back_as_written
        insert_refuses_a_taken_key
        automatic_ids_are_small_and_never_overwrite
        many_are_read_written_and_deleted
        a_refused_batch_writes_nothing
        stamps_follow_the_clock
        deleting_a_parent_leaves_its_children
        namespaces_are_apart
        entities_survive_reopening
        put_keeps_properties_that_the_model_lacks
        invalid_keys_are_refused
        a_stale_version_conflicts
        allocated_ids_are_never_repeated;
    ndb:
        what_datastore_can_hold_is_kept
        negative_ids_sort_first_and_shut_out_format_1
        dotted_names_are_read_found_and_replaced
        compressed_values_read_as_their_contents
        json_class_lists_and_null_lists_are_read
        what_a_model_cannot_read_is_named
        ndb_forms_behind_a_misfit_shut_out_format_1
        a_repair_shuts_format_1_out_of_dotted_names
        a_null_list_sorts_and_projects_as_an_empty_one
        compressed_bytes_are_found_by_their_contents
        a_rewrite_mends_lists_that_do_not_line_up;
    queries:
        latest_ten_are_newest_first
        ranges_keep_their_bounds
        negative_numbers_sort_first
        columns_do_not_run_together
        a_range_never_matches_none
        an_optional_text_is_compared_with_a_borrowed_one
        update_removes_old_index_entries
        lists_match_by_element
        or_with_a_sort_works_in_every_form
        keys_filter_and_sort
        an_ancestor_query_includes_the_ancestor
        projections_are_typed
        prefixes_match_text
        aggregates_add_up
        the_least_and_the_greatest_pass_over_none
        a_stream_gives_every_result
        explain_names_indexes_and_ranges
        gql_converts_literals_to_declared_types
        gql_takes_bindings_and_cloud_spellings
        only_a_bare_gql_key_is_in_the_handles_namespace
        nested_entities_are_queried_by_dotted_name;
    optional_filters:
        filters_may_be_absent_or_many
        all_of_no_filters_keeps_everything_and_any_keeps_nothing;
    filtering:
        a_second_inequality_is_a_filter_where_that_is_allowed
        an_unindexed_property_is_filtered_only_where_that_is_allowed
        retain_comes_before_limits_counts_and_deletes
        a_page_of_many_values_costs_their_number_plus_its_results;
    search:
        a_search_wants_every_word_and_joins_other_filters
        a_long_text_is_searched_to_its_end_or_refused
        search_is_added_to_a_live_store_and_dropped_again
        random_searches_agree_with_a_plain_scan;
    aggregates:
        a_count_or_a_sum_that_an_aggregate_fits_scans_nothing
        the_largest_groups_come_first
        the_writers_of_one_group_never_conflict
        a_total_that_a_transaction_reads_is_part_of_it
        a_race_to_empty_a_group_is_a_conflict_and_not_damage
        an_aggregate_is_built_once_beside_writers_and_crashes
        a_deferred_aggregate_serves_once_it_is_built
        an_aggregate_that_fails_or_is_removed_leaves_nothing
        a_wrong_total_is_found_and_repaired
        random_totals_agree_with_a_plain_scan;
    paging:
        ties_page_without_loss
        the_last_full_page_has_no_more
        a_list_entity_appears_once_over_all_pages
        a_cursor_survives_writes
        cursors_bound_a_fetch
        a_cursor_is_the_same_in_every_build
        a_foreign_or_damaged_cursor_is_refused;
    indexes:
        a_query_without_its_index_is_refused
        an_index_is_built_before_it_serves
        a_newly_indexed_property_finds_old_entities
        a_failed_build_leaves_the_store_usable
        a_model_that_cannot_read_the_data_is_refused
        development_mode_builds_on_demand;
    versions:
        two_versions_share_a_store_through_each_compatible_change
        a_variant_finds_its_new_option_in_old_entities
        a_removed_property_is_gone_from_entities_and_indexes
        a_write_that_could_leave_a_computed_property_stale_is_refused
        a_pruned_index_is_refused_and_then_built_again;
    deploys:
        a_replica_never_opens_without_its_constraint
        a_failed_open_leaves_what_another_program_relies_on
        a_failed_open_expires_nothing
        a_new_build_with_an_earlier_model_is_a_new_version
        a_restart_rewrites_nothing_that_a_later_version_stored
        the_old_model_takes_back_the_features_of_an_open_that_died
        a_failed_open_does_not_lock_an_earlier_release_out
        a_restart_of_an_earlier_version_changes_nothing_until_a_rollback_is_allowed
        an_earlier_version_sweeps_and_hides_nothing_that_a_later_one_keeps
        a_running_program_follows_whatever_is_removed_or_finished_elsewhere;
    checks:
        a_change_inside_a_serde_type_is_refused_or_rewritten
        a_narrower_type_binds_a_version_that_is_running
        changed_code_is_noticed_by_open_and_by_verify
        a_rewrite_moves_an_optional_field_to_a_new_name
        an_f32_is_found_by_its_decimal_however_it_was_written;
    batches:
        a_refused_batch_leaves_a_transaction_as_it_was
        a_batch_that_stops_part_way_says_what_it_wrote
        a_read_only_handle_changes_nothing;
    waiting:
        a_hung_transaction_ends_at_its_deadline
        a_transaction_that_has_lost_goes_before_other_writers;
    pruning:
        what_stores_nothing_adds_nothing_to_the_catalogue
        unused_kinds_and_properties_are_pruned
        the_catalogue_holds_as_many_entries_as_its_limit_says;
    rewrites:
        each_incompatible_change_names_its_way_out
        a_rewrite_changes_a_type_and_rolls_back
        a_rewrite_that_fails_on_any_entity_changes_none
        a_rewrite_that_is_cut_short_changes_each_entity_once
        a_rewrite_moves_entities_with_their_descendants
        a_rewrite_passes_over_the_expired
        whatever_would_stop_a_rewrite_is_found_before_any_entity_changes
        a_failed_open_leaves_no_index_or_declaration_behind
        an_old_version_that_keeps_writing_leaves_no_misfit;
    builds:
        a_build_that_is_cut_short_resumes_and_serves_nothing_meanwhile
        a_build_runs_beside_writes
        an_abandoned_build_that_cannot_succeed_does_not_stop_the_old_version;
    copies:
        kinds_and_namespaces_are_listed
        a_copy_that_is_cut_short_resumes_and_ends_whole;
    limits:
        the_largest_values_are_stored
        every_limit_is_refused_by_name;
    memory:
        passes_over_large_entities_read_a_few_at_a_time
        a_rewrite_of_large_entities_reads_a_few_at_a_time
        writes_over_large_entities_read_a_few_at_a_time;
    transactions:
        a_transaction_sees_its_own_writes
        a_failed_transaction_leaves_nothing
        a_contended_counter_is_exact
        a_transaction_gives_up_at_its_deadline
        racing_get_or_insert_has_one_winner
        transfers_across_groups_keep_the_total
        commits_may_be_large
        a_query_without_an_ancestor_conflicts_only_with_what_it_could_have_found
        listing_the_kinds_conflicts_with_a_new_one
        an_insert_between_a_get_and_a_query_is_not_taken_for_damage
        racing_bookings_never_exceed_the_seats
        a_transaction_writes_ten_thousand_entities;
    modelling:
        nested_structs_are_queried_by_path
        enums_newtypes_times_and_own_types_are_properties
        hooks_computed_fields_and_validators_run_on_each_write
        a_default_is_read_and_found_in_old_entities
        nested_fields_outlast_a_model_that_lacks_them
        a_variant_keeps_a_field_that_the_model_gives_only_to_another
        an_enum_is_one_kind;
    lifetimes:
        references_are_loaded_together
        keys_entities_and_pages_survive_serde
        a_query_or_a_subtree_is_deleted
        an_expired_entity_is_absent_at_once
        a_sweep_frees_only_the_expired
        the_expired_neither_come_back_nor_block_a_new_model
        a_callback_runs_once_and_only_after_a_commit;
    cleanup:
        a_query_that_meets_expired_entities_has_them_deleted
        a_store_opens_again_at_once_in_the_middle_of_a_sweep;
    unique:
        a_unique_value_has_one_owner_until_it_is_freed
        several_properties_or_a_parent_scope_a_unique_value
        a_violation_changes_nothing
        racing_sign_ups_leave_one_owner_each
        a_failed_open_leaves_no_constraint_behind
        values_too_long_together_are_refused
        a_constraint_on_duplicates_reports_them_and_loses_nothing
        a_constraint_binds_a_writer_that_was_open_before_it;
    references:
        a_write_that_would_dangle_is_refused
        a_delete_cascades_clears_or_is_refused
        a_write_that_races_with_a_delete_never_dangles
        a_large_cascade_goes_in_steps_and_its_root_last
        a_large_cascade_is_refused_only_for_a_large_cycle
        a_reference_is_added_changed_and_ended_beside_an_old_version
        a_page_comes_with_what_it_refers_to
        a_reference_ends_when_a_rewrite_renames_its_field
        a_query_deletes_the_entities_that_its_own_batches_have_changed;
    migrations:
        a_migration_runs_once_through_a_crash_and_a_race
        migrations_run_in_order_and_can_be_undone
        a_renamed_reference_no_longer_cascades_by_its_old_name
        a_new_store_runs_no_migration
        imported_entities_are_not_migrated_twice
        a_migration_that_would_fail_changes_and_stops_nothing;
    observing:
        an_analysis_says_what_each_scan_read
        stats_add_up_every_kind_and_index;
    watches:
        a_watch_follows_another_programs_writes
        a_count_a_key_and_a_projection_are_watched
        a_watch_notices_expiry
        equal_watches_share_their_work
        a_watch_under_churn_rests_on_the_last_state;
    subscriptions:
        every_writer_records_each_change_in_order
        a_failed_change_comes_again_and_is_set_aside
        a_lease_that_runs_out_goes_to_another_consumer
        cascades_and_sweeps_give_deletes
        changes_of_the_largest_entities_are_delivered
        a_backlog_goes_through_migrations
        consumers_share_the_work_and_count_each_change_once
        a_dropped_subscription_leaves_nothing
        no_change_is_set_aside_before_it_is_delivered
        a_consumer_outlives_the_runtime_of_another
        closing_gives_back_a_claim_that_is_under_way
        an_entity_that_moves_gives_changes_with_their_own_ids;
    types:
        sets_maps_and_optional_lists_are_stored_and_queried
        decimals_sort_by_value
        a_maps_unknown_fields_stay_with_their_key
        times_of_chrono_and_time_are_stored_as_jiffs_are
        any_text_names_a_key;
    errors:
        bad_input_is_listed_by_field_and_told_from_a_mistake
        a_duplicate_gives_its_owner_and_its_position
        a_change_that_fails_stores_nothing;
    histories:
        concurrent_histories_are_serializable;
    random:
        random_queries_agree_with_a_naive_evaluator;
    conformance:
        conforms_on_guestbook
        conforms_on_tree
        conforms_on_lists
        conforms_on_mixed
        conforms_on_ties
        conforms_on_long;
}
