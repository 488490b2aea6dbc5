! A network's calls that take a communicator, a shape or addresses, and the checks that fields.inc makes.
module sherd_fortran_networks
    use sherd_fortran_base
    use sherd_fortran_models, only: has_assumed_size
    implicit none
    private
    public :: sherd_net_create, sherd_net_create_on, sherd_mlp_net, sherd_net_commit, sherd_net_output_shape, &
              sherd_net_set_scales, sherd_net_scales, sherd_net_train, sherd_net_evaluate, sherd_net_predict, &
              sherd_net_backward, sherd_net_fit_scales, sherd_net_fit_weighted_scales
    public :: batch, measure, check_like, is_refused

    integer, parameter :: most_axes = 5

    ! The shapes of the inputs and the outputs, in C's order.
    type :: batch
        integer(c_int) :: status = 0, ndim = 0, output_ndim = 0
        integer(c_int64_t) :: shape(most_axes) = 0, output_shape(most_axes) = 0
    end type

    interface sherd_net_create_on
        module procedure create_from_integer, create_from_f08
    end interface
    interface sherd_net_commit
        module procedure commit32, commit64
    end interface
    interface sherd_net_output_shape
        module procedure output_shape32, output_shape64
    end interface
    interface sherd_net_train
        module procedure train_at
    end interface
    interface sherd_net_evaluate
        module procedure evaluate_at
    end interface
    interface sherd_net_predict
        module procedure predict_at
    end interface
    interface sherd_net_backward
        module procedure backward_at
    end interface
    interface sherd_net_fit_scales
        module procedure fit_scales_at
    end interface
    interface sherd_net_fit_weighted_scales
        module procedure fit_weighted_scales_at
    end interface
contains
    ! 0 for a network that was never created, which is left to C to refuse.
    integer function fact(net, name)
        type(sherd_net), intent(in) :: net
        character(*), intent(in) :: name
        real(c_double) :: value
        fact = 0
        if (.not. c_associated(net%handle)) return
        if (c_sherd_net_stat(net%handle, to_c(name), value) == 0) fact = int(value)
    end function

    subroutine sherd_net_create(engine, source, net, ierr)
        type(sherd_engine), intent(in) :: engine
        character(*), intent(in) :: source
        type(sherd_net), intent(out) :: net
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_create(engine%handle, to_c(source), net%handle), ierr)
        net%dimensions = fact(net, "dimensions")
    end subroutine

    subroutine create_from_integer(comm, config, source, net, ierr)
        integer(c_int), intent(in) :: comm
        type(sherd_config), intent(in) :: config
        character(*), intent(in) :: source
        type(sherd_net), intent(out) :: net
        integer, intent(out), optional :: ierr
        call report(c_sherd_net_create_on_fint(comm, config%handle, to_c(source), net%handle), ierr)
        net%dimensions = fact(net, "dimensions")
    end subroutine

    subroutine create_from_f08(comm, config, source, net, ierr)
        type(MPI_Comm), intent(in) :: comm
        type(sherd_config), intent(in) :: config
        character(*), intent(in) :: source
        type(sherd_net), intent(out) :: net
        integer, intent(out), optional :: ierr
        call create_from_integer(comm%MPI_VAL, config, source, net, ierr)
    end subroutine

    subroutine sherd_mlp_net(model, net, ierr)
        type(sherd_mlp), intent(in) :: model
        type(sherd_net), intent(out) :: net
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_net(model%handle, net%handle), ierr)
        net%dimensions = 0
    end subroutine

    ! ---- Shapes ----

    ! The grid's axes come first, and then the channels. Any further axes are the samples.
    type(batch) function batch_of(net, extents) result(found)
        type(sherd_net), intent(in) :: net
        integer(c_int64_t), intent(in) :: extents(:)
        integer :: axes
        axes = net%dimensions + 1
        if (axes == 0) axes = fact(net, "dimensions") + 1
        found%ndim = axes + 1
        if (size(extents) < axes) then
            found%status = refusal("the inputs have", size(extents, kind=c_int64_t), &
                                   " axes, but the grid and the channels alone need", int(axes, c_int64_t))
            return
        end if
        found%shape(1) = product(max(extents(axes + 1:), 0_c_int64_t))
        found%shape(2:axes + 1) = extents(axes:1:-1)
    end function

    integer function refuse_assumed_size()
        refuse_assumed_size = c_sherd_set_error(SHERD_ERR_ARGUMENT, to_c("an assumed-size array such as u(n, 3, *) "// &
                                                                         "does not tell its samples; pass u(:, :, :m)"))
    end function

    type(batch) function measure(net, inputs) result(found)
        type(sherd_net), intent(in) :: net
        type(*), intent(in) :: inputs(..)
        integer(c_int64_t) :: extents(15)
        if (has_assumed_size(inputs)) then
            found%status = refuse_assumed_size()
            return
        end if
        extents(:rank(inputs)) = shape(inputs, c_int64_t)
        found = batch_of(net, extents(:rank(inputs)))
        if (found%status == 0) &
            found%status = c_sherd_net_output_shape(net%handle, found%ndim, found%shape, found%output_ndim, &
                                                    found%output_shape)
    end function

    ! Sets the status unless any array that is given has these extents, in C's order.
    subroutine check_like(status, what, wanted, array)
        integer(c_int), intent(inout) :: status
        character(*), intent(in) :: what
        integer(c_int64_t), intent(in) :: wanted(:)
        type(*), intent(in), optional :: array(..)
        integer(c_int64_t) :: extents(15)
        integer :: axes
        character(400) :: message
        if (status /= 0 .or. .not. present(array)) return
        if (has_assumed_size(array)) then
            status = refuse_assumed_size()
            return
        end if
        axes = size(wanted) - 1
        extents = 1
        extents(:rank(array)) = max(shape(array, c_int64_t), 0_c_int64_t)
        if (wanted(1) == 0 .and. product(extents) == 0) return
        if (rank(array) >= axes .and. all(extents(:axes) == wanted(axes + 1:2:-1)) .and. &
            product(extents(axes + 1:)) == wanted(1)) return
        write (message, "(a, *(1x, g0))") "the "//what//" must have the extents", wanted(axes + 1:1:-1), "and not", &
            extents(:rank(array))
        if (rank(array) == 0) message = "the "//what//" are a scalar; if that is the loss, write loss=loss"
        status = c_sherd_set_error(SHERD_ERR_ARGUMENT, to_c(message))
    end subroutine

    ! A rank whose arrays do not fit tells the others, in place of the call.
    logical function is_refused(net, found, ierr)
        type(sherd_net), intent(in) :: net
        type(batch), intent(in) :: found
        integer, intent(out), optional :: ierr
        is_refused = found%status /= 0
        if (is_refused) call report(c_sherd_net_agree(net%handle, found%status), ierr)
    end function

    subroutine commit64(net, shape, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int64_t), intent(in) :: shape(:)
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, shape)
        if (.not. is_refused(net, b, ierr)) call report(c_sherd_net_commit(net%handle, b%ndim, b%shape), ierr)
    end subroutine

    subroutine commit32(net, shape, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:)
        integer, intent(out), optional :: ierr
        call commit64(net, int(shape, c_int64_t), ierr)
    end subroutine

    subroutine output_shape64(net, shape, output_shape, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int64_t), intent(in) :: shape(:)
        integer(c_int64_t), allocatable, intent(out) :: output_shape(:)
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, shape)
        if (b%status == 0) b%status = c_sherd_net_output_shape(net%handle, b%ndim, b%shape, b%output_ndim, b%output_shape)
        if (b%status == 0) output_shape = [b%output_shape(b%output_ndim:2:-1), shape(b%ndim:)]
        call report(b%status, ierr)
    end subroutine

    subroutine output_shape32(net, shape, output_shape, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:)
        integer(c_int), allocatable, intent(out) :: output_shape(:)
        integer, intent(out), optional :: ierr
        integer(c_int64_t), allocatable :: wide(:)
        call output_shape64(net, int(shape, c_int64_t), wide, ierr)
        if (allocated(wide)) output_shape = int(wide, c_int)
    end subroutine

    ! ---- Scales ----

    integer function check_scales(net, side, mean, deviation) result(status)
        type(sherd_net), intent(in) :: net
        integer, intent(in) :: side
        real(c_double), intent(in) :: mean(:), deviation(:)
        integer :: width, given
        width = fact(net, merge("inputs ", "outputs", side == SHERD_INPUTS))
        given = merge(size(deviation), size(mean), size(mean) == width)
        status = 0
        if (given /= width .and. c_associated(net%handle)) &
            status = refusal("an array of scales has", int(given, c_int64_t), " elements, not", int(width, c_int64_t))
    end function

    subroutine sherd_net_set_scales(net, side, mean, deviation, ierr)
        type(sherd_net), intent(in) :: net
        integer, intent(in) :: side
        real(c_double), intent(in) :: mean(:), deviation(:)
        integer, intent(out), optional :: ierr
        if (is_refused(net, batch(check_scales(net, side, mean, deviation)), ierr)) return
        call report(c_sherd_net_set_scales(net%handle, side, mean, deviation), ierr)
    end subroutine

    subroutine sherd_net_scales(net, side, mean, deviation, ierr)
        type(sherd_net), intent(in) :: net
        integer, intent(in) :: side
        real(c_double), intent(out) :: mean(:), deviation(:)
        integer, intent(out), optional :: ierr
        integer(c_int) :: status
        status = check_scales(net, side, mean, deviation)
        if (status == 0) status = c_sherd_net_scales(net%handle, side, mean, deviation)
        call report(status, ierr)
    end subroutine

    ! ---- Arrays by their addresses, such as those of acc_deviceptr and omp_get_mapped_ptr ----

    subroutine find_loss_at(pass, net, shape, type, inputs, targets, weights, loss, ierr)
        procedure(c_sherd_net_train) :: pass
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, targets, weights
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        type(batch) :: b
        real(c_double) :: mean
        b = batch_of(net, int(shape, c_int64_t))
        mean = 0
        if (.not. is_refused(net, b, ierr)) &
            call report(pass(net%handle, b%ndim, b%shape, type, inputs, targets, weights, mean), ierr)
        if (present(loss)) loss = mean
    end subroutine

    subroutine train_at(net, shape, type, inputs, targets, weights, loss, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, targets, weights
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss_at(c_sherd_net_train, net, shape, type, inputs, targets, weights, loss, ierr)
    end subroutine

    subroutine evaluate_at(net, shape, type, inputs, targets, weights, loss, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, targets, weights
        real(c_double), intent(out), optional :: loss
        integer, intent(out), optional :: ierr
        call find_loss_at(c_sherd_net_evaluate, net, shape, type, inputs, targets, weights, loss, ierr)
    end subroutine

    subroutine predict_at(net, shape, type, inputs, outputs, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, outputs
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, int(shape, c_int64_t))
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_predict(net%handle, b%ndim, b%shape, type, inputs, outputs), ierr)
    end subroutine

    subroutine backward_at(net, shape, type, inputs, d_outputs, d_inputs, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, d_outputs, d_inputs
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, int(shape, c_int64_t))
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_backward(net%handle, b%ndim, b%shape, type, inputs, d_outputs, d_inputs), ierr)
    end subroutine

    subroutine fit_scales_at(net, shape, type, inputs, targets, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, targets
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, int(shape, c_int64_t))
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_fit_scales(net%handle, b%ndim, b%shape, type, inputs, targets), ierr)
    end subroutine

    subroutine fit_weighted_scales_at(net, shape, type, inputs, targets, weights, ierr)
        type(sherd_net), intent(in) :: net
        integer(c_int), intent(in) :: shape(:), type
        type(c_ptr), intent(in) :: inputs, targets, weights
        integer, intent(out), optional :: ierr
        type(batch) :: b
        b = batch_of(net, int(shape, c_int64_t))
        if (is_refused(net, b, ierr)) return
        call report(c_sherd_net_fit_weighted_scales(net%handle, b%ndim, b%shape, type, inputs, targets, weights), ierr)
    end subroutine
end module
