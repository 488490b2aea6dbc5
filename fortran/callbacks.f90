! Callbacks that are ordinary Fortran procedures. C's context carries the procedure's address.
module sherd_fortran_callbacks
    use sherd_fortran_base
    implicit none
    private
    public :: sherd_update_rule, sherd_log_function, sherd_config_visitor, sherd_set_update_rule, &
              sherd_config_set_log, sherd_config_describe

    abstract interface
        ! The arrays are real64 in every precision. states(:, k) is the k-th state that was added.
        subroutine sherd_update_rule(tensor, first, weights, gradient, states, learning_rate, weight_decay, &
                                     update, ierr)
            import
            integer, intent(in) :: tensor
            integer(c_int64_t), intent(in) :: first, update
            real(c_double), intent(inout) :: weights(:), states(:, :)
            real(c_double), intent(in) :: gradient(:), learning_rate, weight_decay
            integer, intent(out) :: ierr
        end subroutine

        subroutine sherd_log_function(level, message)
            integer, intent(in) :: level
            character(*), intent(in) :: message
        end subroutine

        subroutine sherd_config_visitor(key, json, origin, source)
            character(*), intent(in) :: key, json, source
            integer, intent(in) :: origin
        end subroutine
    end interface
contains
    subroutine widen(address, type, values)
        type(c_ptr), intent(in) :: address
        integer(c_int), intent(in) :: type
        real(c_double), intent(out) :: values(:)
        real(c_float), pointer :: narrow(:)
        real(c_double), pointer :: wide(:)
        if (type == SHERD_F64) then
            call c_f_pointer(address, wide, shape(values))
            values = wide
        else
            call c_f_pointer(address, narrow, shape(values))
            values = real(narrow, c_double)
        end if
    end subroutine

    subroutine store(values, type, address)
        real(c_double), intent(in) :: values(:)
        integer(c_int), intent(in) :: type
        type(c_ptr), intent(in) :: address
        real(c_float), pointer :: narrow(:)
        real(c_double), pointer :: wide(:)
        if (type == SHERD_F64) then
            call c_f_pointer(address, wide, shape(values))
            wide = values
        else
            call c_f_pointer(address, narrow, shape(values))
            narrow = real(values, c_float)
        end if
    end subroutine

    integer(c_int) function apply_rule(context, tensor, first, count, type, weights, gradient, states, &
                                       learning_rate, weight_decay, update) bind(c, name="")
        type(c_funptr), value :: context
        integer(c_int), value :: tensor, type
        integer(c_int64_t), value :: first, count, update
        type(c_ptr), value :: weights, gradient
        type(c_ptr), intent(in) :: states(SHERD_MAX_STATES)
        real(c_double), value :: learning_rate, weight_decay
        procedure(sherd_update_rule), pointer :: rule
        real(c_double) :: own_weights(count), own_gradient(count), own_states(count, SHERD_MAX_STATES)
        integer :: k, used
        used = 0
        do k = 1, SHERD_MAX_STATES
            if (.not. c_associated(states(k))) exit
            call widen(states(k), type, own_states(:, k))
            used = k
        end do
        call widen(weights, type, own_weights)
        call widen(gradient, type, own_gradient)
        call c_f_procpointer(context, rule)
        call rule(tensor, first, own_weights, own_gradient, own_states(:, :used), learning_rate, weight_decay, &
                  update, apply_rule)
        call store(own_weights, type, weights)
        do k = 1, used
            call store(own_states(:, k), type, states(k))
        end do
    end function

    subroutine pass_message(context, level, message) bind(c, name="")
        type(c_funptr), value :: context
        integer(c_int), value :: level
        type(c_ptr), value :: message
        procedure(sherd_log_function), pointer :: log
        call c_f_procpointer(context, log)
        call log(level, from_c(message))
    end subroutine

    subroutine pass_key(context, key, json, origin, source) bind(c, name="")
        type(c_funptr), value :: context
        type(c_ptr), value :: key, json, source
        integer(c_int), value :: origin
        procedure(sherd_config_visitor), pointer :: visit
        call c_f_procpointer(context, visit)
        call visit(from_c(key), from_c(json), origin, from_c(source))
    end subroutine

    type(c_ptr) function as_context(address)
        type(c_funptr), intent(in) :: address
        as_context = transfer(address, as_context)
    end function

    subroutine sherd_set_update_rule(engine, rule, ierr)
        type(sherd_engine), intent(in) :: engine
        procedure(sherd_update_rule) :: rule
        integer, intent(out), optional :: ierr
        call report(c_sherd_set_update_rule(engine%handle, c_funloc(apply_rule), as_context(c_funloc(rule))), ierr)
    end subroutine

    subroutine sherd_config_set_log(config, log, ierr)
        type(sherd_config), intent(in) :: config
        procedure(sherd_log_function), optional :: log
        integer, intent(out), optional :: ierr
        if (present(log)) then
            call report(c_sherd_config_set_log(config%handle, c_funloc(pass_message), as_context(c_funloc(log))), ierr)
        else
            call report(c_sherd_config_set_log(config%handle, c_null_funptr, c_null_ptr), ierr)
        end if
    end subroutine

    subroutine sherd_config_describe(config, ranks, visit, ierr)
        type(sherd_config), intent(in) :: config
        integer(c_int), intent(in) :: ranks
        procedure(sherd_config_visitor), optional :: visit
        integer, intent(out), optional :: ierr
        if (present(visit)) then
            call report(c_sherd_config_describe(config%handle, ranks, c_funloc(pass_key), &
                                                as_context(c_funloc(visit))), ierr)
        else
            call report(c_sherd_config_describe(config%handle, ranks, c_null_funptr, c_null_ptr), ierr)
        end if
    end subroutine
end module
